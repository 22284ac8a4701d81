"""Utilities without domain dependencies: errors, environment, progress, registries, findings."""
