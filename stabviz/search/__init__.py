"""Exact, beam and stepwise searches for the best models of each size."""
