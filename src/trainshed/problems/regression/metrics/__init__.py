"""One module per regression metric."""
