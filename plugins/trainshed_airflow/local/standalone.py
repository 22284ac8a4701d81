"""Run all Airflow components locally, bound to the loopback interface."""

import json
import os
import secrets
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Self, cast

import psutil

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError, TrainshedError
from trainshed_airflow.common.dag_directory import generate_project_dag_files
from trainshed_airflow.local.embedded import AIRFLOW_COMMAND, prepare_airflow_home

HOST = "127.0.0.1"
ADMIN_USERNAME = "admin"
SHUTDOWN_TIMEOUT_SECONDS = 10
# Log servers would bind to all interfaces, and the log files are local anyway.
COMPONENTS = (
    ["api-server"],
    ["scheduler", "--skip-serve-logs"],
    ["dag-processor"],
    ["triggerer", "--skip-serve-logs"],
)
AIRFLOW_SETTINGS = {
    "API__HOST": HOST,
    "CORE__PARALLELISM": "6",
    "CORE__DAGBAG_IMPORT_TIMEOUT": "120",  # parsing competes with training for CPU
    "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "150",
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "15",
    "DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "SCHEDULER__MP_FORKSERVER_PRELOAD": "trainshed_airflow.preload",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.4",  # each task of a chain waits for one loop
    "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "15",  # resume orphaned tasks promptly
}


class StandaloneAirflow:
    """Context manager that starts Airflow and terminates all of its processes on exit."""

    def __init__(self, port: int, projects_directory: Path) -> None:
        self.port, self.projects_directory = port, projects_directory.absolute()
        self.url = f"http://{HOST}:{port}"
        self.home = Environment.from_environ().home / "airflow"
        self.log_file = self.home / "airflow.log"
        self.processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        try:
            self._start_components()
        except BaseException:
            self._stop_processes()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_processes()

    def check_processes(self) -> None:
        """Raise `TrainshedError` if an Airflow component has exited."""
        for process in self.processes:
            if process.poll() is not None:
                component = cast("list[str]", process.args)[len(AIRFLOW_COMMAND)]
                raise TrainshedError(
                    f"Airflow {component} exited with status {process.returncode}; "
                    f"see {self.log_file}"
                )

    def _start_components(self) -> None:
        try:
            socket.create_server((HOST, self.port)).close()
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise InputError(f"Port {self.port}: {reason}. Choose another with --port.") from None
        self.variables = self._prepare_environment()
        if self._spawn_process(["db", "migrate"]).wait():
            raise TrainshedError(f"`airflow db migrate` failed; see {self.log_file}")
        self.processes.clear()
        for component in COMPONENTS:
            self._spawn_process(component)
        while not self._is_healthy():
            self.check_processes()
            time.sleep(0.5)

    def _prepare_environment(self) -> dict[str, str]:
        variables = prepare_airflow_home(
            self.home, generate_project_dag_files(self.projects_directory)
        )
        password_file = self.home / "passwords.json"
        if not password_file.exists():
            password_file.write_text(json.dumps({ADMIN_USERNAME: secrets.token_urlsafe(12)}))
        self.password = json.loads(password_file.read_text())[ADMIN_USERNAME]
        settings = AIRFLOW_SETTINGS | {
            "API__PORT": str(self.port),
            "API__BASE_URL": self.url,
            "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{ADMIN_USERNAME}:admin",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(password_file),
        }
        variables |= {f"AIRFLOW__{key}": value for key, value in settings.items()}
        return variables | {"TRAINSHED_PROJECTS": str(self.projects_directory)}

    def _spawn_process(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        with self.log_file.open("a") as log:
            process = subprocess.Popen(
                [*AIRFLOW_COMMAND, *arguments],
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # only the parent gets SIGINT, and it controls shutdown
            )
        self.processes.append(process)
        return process

    def _is_healthy(self) -> bool:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with (
            suppress(OSError),
            opener.open(f"{self.url}/api/v2/monitor/health", timeout=5) as response,
        ):
            health = json.load(response)
            return all(health[key]["status"] == "healthy" for key in ("scheduler", "dag_processor"))
        return False

    def _stop_processes(self) -> None:
        processes = list(self._find_spawned_processes())
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal_number)
            _, processes = psutil.wait_procs(processes, timeout=SHUTDOWN_TIMEOUT_SECONDS)

    def _find_spawned_processes(self) -> set[psutil.Process]:
        """Find processes by session id, which includes the children of exited components."""
        session_ids, spawned = {process.pid for process in self.processes}, set()
        for process in psutil.process_iter():
            with suppress(OSError, psutil.NoSuchProcess):
                if os.getsid(process.pid) in session_ids:
                    spawned |= {process, *process.children(recursive=True)}
        return spawned
