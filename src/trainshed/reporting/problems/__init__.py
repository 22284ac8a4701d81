"""The report sections of the problem types other than classification."""
