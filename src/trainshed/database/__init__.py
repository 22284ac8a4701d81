"""Runs, scores and versions, in SQLite or in the `trainshed` schema of a Postgres database."""
