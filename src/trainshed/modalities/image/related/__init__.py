"""Related images: augmented copies, repeat shots and video frames, which share a split."""
