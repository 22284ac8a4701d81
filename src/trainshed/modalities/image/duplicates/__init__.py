"""Detection of resized and recompressed duplicates."""
