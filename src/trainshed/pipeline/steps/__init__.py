"""The step functions that need no Keras. Each takes an `Attempt`."""
