"""Report a library that fails to import as one message, without a traceback."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainshed.common.errors import TrainshedError

REINSTALL_HINT = "Run `make run` in a clone, or reinstall with `--constraint constraints.txt`."


@contextmanager
def convert_import_errors() -> Iterator[None]:
    """Raise `TrainshedError` for any exception from a third-party module's top-level code."""
    try:
        yield
    except Exception as error:
        libraries = [
            package
            for frame, _ in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_name == "<module>"
            and (package := frame.f_globals.get("__package__"))
            and not package.startswith("trainshed")
        ]
        if not libraries:
            raise
        chain = " -> ".join(dict.fromkeys(name.partition(".")[0] for name in libraries))
        raise TrainshedError(
            f"Importing {chain} failed with {type(error).__name__}: {error}\n{REINSTALL_HINT}"
        ) from error


def check_keras_import() -> None:
    """Raise `TrainshedError` if Keras fails to import, before each job of a run fails separately.

    The import takes seconds, so success is cached until a package is installed or removed.
    """
    site_packages = Path(sysconfig.get_path("purelib"))
    variables = [os.getenv(name) for name in ("KERAS_BACKEND", "PYTHONPATH")]
    cache_key = repr((site_packages, site_packages.stat().st_mtime_ns, variables))
    cache_directory = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "trainshed")
    marker_file = cache_directory / "imports" / hashlib.sha256(cache_key.encode()).hexdigest()
    if os.access(marker_file, os.F_OK):
        return
    result = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, text=True)
    if result.returncode:
        raise TrainshedError(
            result.stdout.strip()
            or f"Importing Keras exited with status {result.returncode}. {result.stderr}".strip()
        )
    with suppress(OSError):  # a container's home directory may be read-only
        marker_file.parent.mkdir(parents=True, exist_ok=True)
        marker_file.touch()


if __name__ == "__main__":
    try:
        with convert_import_errors():
            import trainshed_jobs.runtime.backend  # noqa: F401
    except TrainshedError as failure:
        print(failure)
        sys.exit(1)
