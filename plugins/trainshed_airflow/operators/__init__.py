"""Operators that run a step as a subprocess or in a Kubernetes pod."""
