"""Modality-independent data handling: file access, labels, split assignment and snapshots."""
