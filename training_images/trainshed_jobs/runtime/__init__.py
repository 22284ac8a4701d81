"""Keras backend configuration, model loading and batched inference."""
