"""Report invalid project files as an Airflow import error.

This file defines no DAG, so its import error does not deactivate the DAGs of valid projects.
"""

from pathlib import Path

from trainshed_airflow.discovery import raise_for_broken_files

raise_for_broken_files(Path(__file__).parent / "projects")
