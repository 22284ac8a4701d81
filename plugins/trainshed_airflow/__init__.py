"""Airflow integration: DAGs, operators and Kubernetes pods."""
