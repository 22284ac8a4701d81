"""The `fit` function of each recipe."""
