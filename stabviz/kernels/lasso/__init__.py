"""Kernels of the lasso path."""
