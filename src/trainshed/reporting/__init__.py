"""A run's report: one HTML file that needs no script, font or network."""

from trainshed.reporting.page import render_report

__all__ = ["render_report"]
