"""The version, which the build and every report read from here."""

__version__ = "0.1.0"
