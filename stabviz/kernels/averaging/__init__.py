"""Kernels of Bayesian model averaging."""
