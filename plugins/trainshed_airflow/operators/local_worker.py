"""The client of `trainshed_jobs.worker`, a process that the tasks of one run share."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO


class RunningJob(NamedTuple):
    process_id: int
    replies: TextIO
    address: str

    def wait_for_status(self) -> int | None:
        """Return the exit status, or None if the process died."""
        return int(line) if (line := self.replies.readline()) else None


@contextmanager
def start_job(
    link: Path, arguments: Sequence[str], variables: Mapping[str, str], output_descriptor: int
) -> Iterator[RunningJob]:
    """Start a job in the idle worker that `link` names, or else in a new one."""
    with ExitStack() as cleanup:

        def send_request(address: str) -> RunningJob:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(address)
            socket.send_fds(connection, [json.dumps(arguments).encode()], [output_descriptor])
            replies = cleanup.enter_context(connection.makefile())
            if not (process_id := replies.readline()):
                raise ConnectionError("The job's process exited before it started the job.")
            return RunningJob(int(process_id), replies, address)

        try:
            address = str(link.readlink())
            link.unlink()  # succeeds for only one of several concurrent tasks
            job = send_request(address)
        except OSError:  # no worker is idle, or it has just exited
            job = send_request(_start_worker(link, variables, output_descriptor))
        yield job


def publish_worker(link: Path, job: RunningJob) -> None:
    """Offer the worker of a finished `job` to the run's next task."""
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # another one is idle, and this one will time out
        link.symlink_to(job.address)


def _start_worker(link: Path, variables: Mapping[str, str], output_descriptor: int) -> str:
    address = f"{tempfile.mkdtemp(prefix='trainshed-')}/worker"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = ["-P", "-m", "trainshed_jobs.worker", str(listener.fileno()), str(link)]
        subprocess.Popen(
            [sys.executable, *command],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=output_descriptor,
            stderr=output_descriptor,
            pass_fds=[listener.fileno()],
        )
    return address
