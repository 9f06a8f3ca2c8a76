"""`Result` and what every result has: diagnostics, a printed summary, verdicts, and disclosure rules."""
