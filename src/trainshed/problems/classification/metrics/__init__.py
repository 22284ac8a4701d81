"""One module per metric, each with one instance of `ClassificationMetric`."""
