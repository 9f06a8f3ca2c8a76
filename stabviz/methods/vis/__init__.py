"""Best-subset selection on reweighted copies of the data."""
