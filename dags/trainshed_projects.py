"""Airflow DAGs for every project file in the `projects` directory, and for one-off runs."""

from pathlib import Path

from trainshed_airflow.discovery import build_dags

globals().update(build_dags(Path(__file__).parent / "projects"))
