"""Detection and closing of runs whose command was killed.

A command locks the file named by its run's origin; the OS releases the lock on any exit. For other
hosts, which cannot see that file, it also writes a heartbeat to the store. A missing heartbeat is
inconclusive, because the observer may use a different store.
"""

import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import select

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError, TrainshedError
from trainshed.database.context import StorageContext
from trainshed.database.tables import runs
from trainshed.storage import Store, open_store

ORIGIN_PREFIX = "command:"
LOCK_FILE_SUFFIX = ".running"
HEARTBEAT_INTERVAL_SECONDS = 60
HEARTBEAT_TIMEOUT_SECONDS = 15 * 60
STORE_ERRORS = (TrainshedError, OSError)


@contextmanager
def hold_command_origin() -> Iterator[str]:
    """Yield a run origin that stays alive only as long as this process."""
    environment = Environment.from_environ()
    # The home directory survives a restart, but may not exist when the store is in S3.
    directory = environment.home if environment.home.is_dir() else Path(tempfile.gettempdir())
    file, stop_event = directory / f"{uuid.uuid4()}{LOCK_FILE_SUFFIX}", threading.Event()
    store, is_run_closed = open_store(environment.store), False
    heartbeat_thread = threading.Thread(
        target=_write_heartbeats, args=(store, _get_heartbeat_key(file), stop_event), daemon=True
    )
    with FileLock(file):
        heartbeat_thread.start()
        try:
            yield f"{ORIGIN_PREFIX}{file}"
            is_run_closed = True
        except (InputError, KeyboardInterrupt):
            is_run_closed = True
            raise
        finally:
            stop_event.set()
            heartbeat_thread.join()
            # Otherwise the database may have failed, and the next command closes the run.
            if is_run_closed:
                _remove_liveness_markers(store, file)


def close_killed_runs(context: StorageContext) -> None:
    """Close runs whose command has died."""
    open_runs = select(runs.c.id, runs.c.origin).where(
        runs.c.status == "running",
        runs.c.origin.like(f"{ORIGIN_PREFIX}/%{LOCK_FILE_SUFFIX}"),
    )
    for run in context.database.fetch_rows(open_runs):
        file = Path(run.origin.removeprefix(ORIGIN_PREFIX))
        if _is_dead(context.store, file):
            from trainshed.pipeline.completion import abandon_run  # slow import, rarely needed

            abandon_run(context, run.id)
            _remove_liveness_markers(context.store, file)


def _remove_liveness_markers(store: Store, file: Path) -> None:
    with suppress(OSError):
        file.unlink()
    with suppress(*STORE_ERRORS):
        store.delete(_get_heartbeat_key(file))


def _get_heartbeat_key(file: Path) -> str:
    return f"heartbeats/{file.stem}"


def _write_heartbeats(store: Store, key: str, stop_event: threading.Event) -> None:
    while not stop_event.is_set():
        with suppress(*STORE_ERRORS):  # the run itself reports store errors
            store.write(key, b"")
        stop_event.wait(HEARTBEAT_INTERVAL_SECONDS)


def _is_dead(store: Store, file: Path) -> bool:
    if not os.access(file, os.W_OK):  # the file is on another host or belongs to another user
        return _is_heartbeat_expired(store, _get_heartbeat_key(file))
    try:
        with FileLock(file, blocking=False):
            return True
    except Timeout:
        return False


def _is_heartbeat_expired(store: Store, key: str) -> bool:
    try:
        heartbeat = store.get_entry(key)
    except STORE_ERRORS:
        return False
    return heartbeat is not None and time.time() - heartbeat.modified > HEARTBEAT_TIMEOUT_SECONDS
