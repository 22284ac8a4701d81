"""Operator that runs a job in a process on the machine of its task."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Context
from filelock import FileLock, Timeout

from trainshed.common.environment import Environment
from trainshed.pipeline.graph import STEPS
from trainshed_airflow.common.connections import get_connection_variables
from trainshed_airflow.common.job_outcome import JOB_CANCELLED, JobTermination
from trainshed_airflow.operators.job import Job
from trainshed_airflow.operators.local_worker import publish_worker, start_job

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext

SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM


class LocalJob(Job):
    RETRY_ARGUMENTS: ClassVar[dict[str, Any]] = {"retries": 1, "retry_delay": timedelta(seconds=2)}
    output_descriptor: ClassVar[int | None] = None
    """If set, job output goes to this file descriptor instead of the task log."""

    process_id: int | None = None
    was_stopped = False

    def launch(self, storage: "StorageContext", run_id: str, context: Context) -> JobTermination:
        from trainshed.results.run_request import get_run_row

        request = get_run_row(storage, run_id).request
        settings = request.get("project") or request.get("settings") or {}
        audit = settings.get("audit") or {}
        locations = [request.get("input"), settings.get("data"), audit.get("data")]
        variables = Environment.from_environ().to_variables() | get_connection_variables(locations)
        with self._acquire_training_lock() if STEPS[self.step].uses_gpu else nullcontext():
            exit_status = self._run_in_worker(run_id, variables)
        if self.was_stopped or exit_status == SIGTERM_EXIT_STATUS:
            return JOB_CANCELLED
        if exit_status is None:
            return JobTermination("The job's process died, possibly from the OOM killer.")
        return JobTermination(
            f"The job exited with status {exit_status} without recording a result.", exit_status
        )

    def on_kill(self) -> None:
        if self.process_id is None:
            raise SystemExit("The task was stopped before its job started.")
        self.was_stopped = True
        self._signal_job(signal.SIGTERM)

    def _run_in_worker(self, run_id: str, variables: dict[str, str]) -> int | None:
        link = Environment.from_environ().home / "workers" / run_id
        read_descriptor, write_descriptor = os.pipe()
        with (
            os.fdopen(read_descriptor, encoding="utf-8", errors="backslashreplace") as output,
            os.fdopen(write_descriptor, "w") as writer,
            start_job(
                link,
                self.get_job_arguments(run_id),
                variables,
                self.output_descriptor or write_descriptor,
            ) as job,
        ):
            self.process_id = job.process_id
            writer.close()
            try:
                for line in output:
                    self.log.info("%s", line.rstrip())
                exit_status = job.wait_for_status()
            except BaseException:
                self._signal_job(signal.SIGKILL)
                raise
        self.process_id = None
        if exit_status == 0 and not STEPS[self.step].concludes_run:
            publish_worker(link, job)
        return exit_status

    def _signal_job(self, signal_number: int) -> None:
        assert self.process_id
        with suppress(ProcessLookupError):
            os.kill(self.process_id, signal_number)

    @contextmanager
    def _acquire_training_lock(self) -> Iterator[None]:
        """Serialize training jobs across DAGs: each uses all CPU cores, so overlap is slower."""
        home = Environment.from_environ().home
        home.mkdir(parents=True, exist_ok=True)
        lock = FileLock(home / "training.lock")
        try:
            held_lock = lock.acquire(blocking=False)
        except Timeout:
            self.log.info("Waiting for the training lock, held by another local job.")
            held_lock = lock.acquire()
        with held_lock:
            yield
