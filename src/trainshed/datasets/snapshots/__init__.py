"""Immutable, content-addressed sets of labelled examples, and their stored form."""
