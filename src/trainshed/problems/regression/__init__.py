"""Regression: one number per target, with a conformal prediction interval."""
