"""Progress on standard error: bars on a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from trainshed.common.redaction import redact_secrets

LOG_INTERVAL_SECONDS = 10

# Markup is off because class and file names pass through here.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log_progress(message: str) -> None:
    console.print(redact_secrets(message))


@contextmanager
def track_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the progress by a given number of completed items."""
    if console.is_terminal:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
        )
        with bars.Progress(*columns, console=console, transient=True) as display:
            task = display.add_task(description, total=total)
            yield lambda amount: display.advance(task, amount)
        return

    completed, last_log_time = 0, time.monotonic()

    def advance_progress(amount: int) -> None:
        nonlocal completed, last_log_time
        completed += amount
        if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            log_progress(f"{description}: {completed}/{total}")

    yield advance_progress
