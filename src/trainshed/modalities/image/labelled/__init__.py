"""Labelled images for scoring."""
