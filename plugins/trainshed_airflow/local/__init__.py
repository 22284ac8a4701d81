"""Airflow on a single machine, for `trainshed up` and `trainshed demo`."""
