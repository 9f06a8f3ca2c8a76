"""The fence and the adaptive fence."""
