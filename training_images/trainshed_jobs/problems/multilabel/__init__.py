"""The multi-label loss and outputs."""
