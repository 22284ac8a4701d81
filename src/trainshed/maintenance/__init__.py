"""Verification, recovery and deletion of a project across the store and the database."""
