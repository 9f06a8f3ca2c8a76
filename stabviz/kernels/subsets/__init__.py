"""Kernels of the searches over subsets."""
