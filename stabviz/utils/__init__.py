"""Helpers that know nothing of statistics."""
