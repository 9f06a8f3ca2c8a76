"""Formulas: parsing, evaluating their factors, and coding their terms for new rows."""
