"""Fitting given models under resample weights."""
