"""One reader for each kind of model that users pass."""
