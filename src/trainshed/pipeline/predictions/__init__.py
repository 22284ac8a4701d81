"""What a prediction run records besides its output: policy, review, drift and suggestions."""
