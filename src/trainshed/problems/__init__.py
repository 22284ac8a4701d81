"""What is predicted, and how it is scored.

Other packages use `problem_type.PROBLEM_TYPES` and `metric_registry.METRICS`, and the shared
records in `scores`, `evidence`, `predictions` and `model_card`. Each subpackage is a problem type,
and each module of its `metrics` package is a metric.
"""
