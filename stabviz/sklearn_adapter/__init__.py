"""Fitting the user's scikit-learn estimators."""
