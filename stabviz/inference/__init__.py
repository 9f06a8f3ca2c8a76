"""Noise baselines, and tables that are derived from resampled selections."""
