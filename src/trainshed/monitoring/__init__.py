"""Checks of prediction inputs against the `InputReference` that is stored with a model."""
