"""The recipe that trains a user-defined Keras model."""
