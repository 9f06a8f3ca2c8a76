"""Cross-validated comparison of selection methods."""
