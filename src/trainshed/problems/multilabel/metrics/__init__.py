"""One module per multi-label metric."""
