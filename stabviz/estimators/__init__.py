"""The selection procedures as scikit-learn estimators."""
