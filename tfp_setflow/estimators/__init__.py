"""The scikit-learn estimators: from a user's data to a fitted model and its report."""
