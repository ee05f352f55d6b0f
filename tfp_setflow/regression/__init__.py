"""The scikit-learn estimator: its preprocessing, its fitting and its summaries of a prediction."""
