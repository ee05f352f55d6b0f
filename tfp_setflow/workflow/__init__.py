"""From what a user's files hold to a fitted model and its report, with every setting chosen from the data."""
