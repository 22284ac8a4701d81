"""Input layers for table columns."""
