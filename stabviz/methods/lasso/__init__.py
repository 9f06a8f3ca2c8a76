"""The lasso path on reweighted copies of the data."""
