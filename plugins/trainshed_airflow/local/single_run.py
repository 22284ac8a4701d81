"""Subprocess of `run_training_dag`: runs one DAG sequentially, without a scheduler or server."""

import os
import runpy
import sys
from pathlib import Path
from typing import Any

from airflow.utils.db import initdb

from trainshed_airflow.common import tasks
from trainshed_airflow.operators.local_job import LocalJob

AIRFLOW_HOME = Path(os.environ["AIRFLOW_HOME"])


def main(output_descriptor: int, origin: str) -> None:
    LocalJob.output_descriptor, tasks.command_origin = output_descriptor, origin
    initdb()
    dag = runpy.run_path(str(AIRFLOW_HOME / "dags/once.py"))["dag"]
    dag.get_task("plan").on_failure_callback = [_write_plan_error]
    dag.test(logical_date=None)


def _write_plan_error(context: Any) -> None:
    if error := context["ti"].xcom_pull("plan", key="error"):
        (AIRFLOW_HOME / "plan_error.txt").write_text(error)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
