"""Every analysis on one page that needs no network."""

from stabviz.reporting.page import Report, report

__all__ = ["Report", "report"]
