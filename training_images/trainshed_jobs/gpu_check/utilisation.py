"""GPU utilisation, sampled from `nvidia-smi`."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUERY = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
INTERVAL_SECONDS = 0.1


@contextmanager
def sample_utilisation() -> Iterator[dict[float, int]]:
    """The busiest GPU's percentage by `time.monotonic()`. Empty if `nvidia-smi` gives none."""
    samples: dict[float, int] = {}
    stopped = threading.Event()

    def poll_utilisation() -> None:
        # A MIG instance reports "[N/A]".
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            while not stopped.wait(INTERVAL_SECONDS):
                output = subprocess.check_output(QUERY, text=True, timeout=10)
                samples[time.monotonic()] = max(map(int, output.split()))

    thread = threading.Thread(target=poll_utilisation)
    thread.start()
    try:
        yield samples
    finally:
        stopped.set()
        thread.join()
