"""Run a local Airflow with no user configuration. This module does not import Airflow."""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.progress import log_progress
from trainshed.database.context import StorageContext
from trainshed.pipeline import completion
from trainshed.pipeline.liveness import hold_command_origin
from trainshed.project.loader import load_project
from trainshed_airflow.common.dag_directory import write_dag_files

AIRFLOW_COMMAND = (sys.executable, "-P", "-m", "airflow")


def prepare_airflow_home(home: Path, dag_files: dict[str, str]) -> dict[str, str]:
    """Create the Airflow home directory and return the environment for its processes."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_dag_files(home / "dags", dag_files)
    # Do not inherit another Airflow installation's settings, such as its database URL.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW_")}
    connections = {
        key: value for key, value in os.environ.items() if key.startswith("AIRFLOW_CONN_")
    }
    return {
        **inherited,
        **connections,
        **Environment.from_environ().to_variables(),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_urlsafe(64),
    }


def run_training_dag(project_file: Path) -> str:
    """Run the project's training DAG to completion and return the run id."""
    load_project(project_file)  # validate here, so that the error is not only in Airflow's log
    storage, home = StorageContext.open(), Environment.from_environ().home
    home.mkdir(parents=True, exist_ok=True)
    log_file = home / "airflow.log"
    log_progress(f"Starting Airflow. Its log is {log_file}")
    source = (
        "from trainshed.project.loader import load_project\n"
        "from trainshed_airflow.dags.training import build_training_dag\n"
        f"dag = build_training_dag(load_project(Path({str(project_file.absolute())!r})))"
    )
    with (
        tempfile.TemporaryDirectory() as airflow_home,
        log_file.open("w") as log,
        hold_command_origin() as origin,
    ):
        variables = prepare_airflow_home(Path(airflow_home), {"once.py": source})
        stderr_descriptor = os.dup(2)
        try:
            command = [
                sys.executable,
                "-P",
                "-m",
                "trainshed_airflow.local.single_run",
                str(stderr_descriptor),
                origin,
            ]
            subprocess.run(
                command, env=variables, stdout=log, stderr=log, pass_fds=[stderr_descriptor]
            )
        finally:
            os.close(stderr_descriptor)
            # Airflow may have been interrupted before its last task.
            if run := completion.find_run(storage, origin):
                completion.finish_run(storage, run.id)
        if (plan_error_file := Path(airflow_home, "plan_error.txt")).exists():
            raise InputError(plan_error_file.read_text())
    if not run:
        raise TrainshedError(f"Airflow could not start the run. See {log_file}")
    return run.id
