"""Readers of image files, manifests and arrays."""
