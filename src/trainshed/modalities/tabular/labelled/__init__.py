"""Labelled rows for scoring."""
