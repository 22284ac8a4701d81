"""Batched prediction with a loaded model, and the output table."""
