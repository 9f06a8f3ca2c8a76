"""Permutation importance against shuffled copies of the variables."""
