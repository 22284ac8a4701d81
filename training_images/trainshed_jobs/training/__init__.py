"""The training loop, its optimizers and checkpoints, and saving a calibrated model."""
