"""Multi-label classification: any number of labels per example, each with its own threshold."""
