"""The classification loss."""
