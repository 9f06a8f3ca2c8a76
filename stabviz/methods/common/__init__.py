"""Argument checks, warnings, chart text and result classes common to several methods."""
