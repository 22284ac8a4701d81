"""The backend's own reason for finding no GPU."""

import os
import re
import subprocess
import sys

PROBES = {
    "tensorflow": "import tensorflow as tf; tf.config.list_physical_devices('GPU')",
    "jax": "import jax; jax.devices('cuda')",
}
# TensorFlow names a missing library only in its verbose log.
VERBOSE_LOGGING = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
RELEVANT_LINE = re.compile(r"cuda|cuinit|gpu|nvidia|driver|dynamic library", re.IGNORECASE)
IRRELEVANT_LINE = re.compile(r"Successfully opened|TensorRT|^\s")
LOG_PREFIX = re.compile(r"^.*?\.cc:\d+\] ")
MAX_LINE_COUNT = 12


def diagnose_missing_gpus(backend_name: str) -> str:
    """Text to append to an error. A new process is needed: the backend probes only once."""
    log = subprocess.run(
        [sys.executable, "-P", "-c", PROBES[backend_name]],
        env=os.environ | VERBOSE_LOGGING,
        capture_output=True,
        text=True,
        errors="replace",
    ).stderr
    messages = (LOG_PREFIX.sub("", line) for line in log.splitlines())
    reasons = dict.fromkeys(
        line for line in messages if RELEVANT_LINE.search(line) and not IRRELEVANT_LINE.search(line)
    )
    lines = [f" {backend_name} reports:", *list(reasons)[-MAX_LINE_COUNT:]]
    return "\n  ".join(lines) if reasons else ""
