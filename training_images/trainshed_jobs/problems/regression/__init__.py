"""The regression loss and outputs."""
