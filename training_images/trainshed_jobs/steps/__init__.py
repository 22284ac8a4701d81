"""The step functions that need Keras."""
