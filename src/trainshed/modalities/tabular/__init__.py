"""Tabular data: parsing, row identity and snapshots."""
