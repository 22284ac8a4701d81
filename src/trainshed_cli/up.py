"""`trainshed up`: Airflow's web interface on this machine, until Ctrl-C."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from trainshed.common.environment import Environment
from trainshed.common.progress import log_progress
from trainshed.database.context import StorageContext
from trainshed_airflow.local.standalone import ADMIN_USERNAME, StandaloneAirflow

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def serve_airflow(port: int, projects_directory: Path) -> None:
    os.environ.setdefault("TRAINSHED_DATA_LOCATIONS", str(Path.cwd()))
    StorageContext.open()  # reject invalid settings now, not in the first task
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, _handle_stop_signal)
    log_progress("Starting Airflow...")
    with suppress(KeyboardInterrupt), StandaloneAirflow(port, projects_directory) as airflow:
        log_progress(
            f"Open {airflow.url} and log in as {ADMIN_USERNAME} with the password "
            f"{airflow.password}"
        )
        log_progress(f"Project files:        {airflow.projects_directory}")
        log_progress(
            f"Forms may use paths:  {', '.join(Environment.from_environ().data_locations)}"
        )
        log_progress(f"Airflow's log:        {airflow.log_file}")
        log_progress("Ctrl-C stops it.")
        while True:
            airflow.check_processes()
            time.sleep(1)
    log_progress("Stopped.")


def _handle_stop_signal(*_: object) -> None:
    for signal_number in STOP_SIGNALS:  # a second Ctrl-C must not interrupt the cleanup
        signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt
