"""The Keras side of each problem type: loss and output layers."""
