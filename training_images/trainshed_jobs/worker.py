"""The local runner's process: `python -m trainshed_jobs.worker DESCRIPTOR LINK`.

It runs the jobs of one run in turn, so that they import Keras once. DESCRIPTOR is a listening Unix
socket, alone in a temporary directory. A client sends a job's arguments as JSON with a descriptor
for its output, and gets two lines: the process id, then the exit status. While the process is idle,
the symbolic link LINK names the socket.
"""

import json
import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

IDLE_TIMEOUT_SECONDS = 10
MAX_REQUEST_BYTES = 2**16


def serve_jobs(listener: socket.socket) -> None:
    """Return after a failure, so that a retry gets a new process, or when the run has concluded."""
    listener.settimeout(IDLE_TIMEOUT_SECONDS)
    while True:
        with listener.accept()[0] as connection:
            request, (output_descriptor,), *_ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 1)
            step, *arguments = json.loads(request)
            connection.sendall(b"%d\n" % os.getpid())
            _redirect_output(output_descriptor)
            # Imported late, so that a failure or a cancellation reaches the client.
            from trainshed.pipeline.graph import STEPS
            from trainshed_jobs.runtime.job import execute_job

            status = execute_job(step, *arguments)
            _redirect_output(os.open(os.devnull, os.O_WRONLY))  # the client reads until it closes
            connection.sendall(b"%d\n" % status)
        if status or STEPS[step].concludes_run:
            return


def _redirect_output(descriptor: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
        os.dup2(descriptor, stream.fileno())
    os.close(descriptor)


def main() -> None:
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        address, link = Path(listener.getsockname()), Path(sys.argv[2])
        with suppress(TimeoutError, ConnectionError, KeyboardInterrupt):
            serve_jobs(listener)
    shutil.rmtree(address.parent, ignore_errors=True)
    if not link.exists():  # it dangles, unless it names another worker's socket
        link.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
