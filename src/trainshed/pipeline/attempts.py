"""Numbered step attempts. Only the latest attempt may write to the database."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, insert, select, update

from trainshed.common.concurrency import get_cpu_count
from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.finding import Finding, log_findings, route_findings
from trainshed.common.redaction import redact_secrets
from trainshed.database.context import StorageContext
from trainshed.database.tables import get_utc_now, runs, steps
from trainshed.pipeline.finding_records import insert_findings
from trainshed.results.run_request import get_run_row


class AttemptSupersededError(TrainshedError):
    """A newer attempt replaced this one, or the run was closed."""


def get_run_prefix(project: str, run_id: str) -> str:
    return f"projects/{project}/runs/{run_id}"


def build_step_filter(run_id: str, step: str, part: str) -> ColumnElement[bool]:
    return (steps.c.run == run_id) & (steps.c.step == step) & (steps.c.part == part)


@dataclass(frozen=True)
class Attempt:
    context: StorageContext
    project: str
    run_id: str
    step: str
    part: str
    number: int

    @property
    def output_prefix(self) -> str:
        """Store key prefix that only this attempt writes to."""
        name = "-".join(filter(None, (self.step, self.part)))
        return f"{get_run_prefix(self.project, self.run_id)}/{name}/{self.number}"

    @contextmanager
    def open_transaction(self) -> Iterator[Connection]:
        """Open a write transaction; raise `AttemptSupersededError` if the attempt is stale."""
        with self.context.database.transaction() as connection:
            self.check_current(connection)
            yield connection

    def record_gpu_count(self, *, gpu_count: int) -> None:
        with self.open_transaction() as connection:
            statement = update(steps).where(build_step_filter(self.run_id, self.step, self.part))
            connection.execute(statement.values(gpus=gpu_count))

    def record_findings(
        self, findings: Sequence[Finding], connection: Connection | None = None
    ) -> list[Finding]:
        """Record `findings`, and log and return those that the project does not accept.

        Inside `open_transaction`, pass its `connection`.
        """
        if not findings:
            return []
        with nullcontext(connection) if connection else self.open_transaction() as transaction:
            unaccepted = insert_findings(transaction, self.run_id, self.step, self.part, findings)
        log_findings(unaccepted)
        return unaccepted

    def mark_done(self, connection: Connection, result: dict[str, Any] | None = None) -> None:
        """Mark the step done, in the same transaction that records its outputs."""
        end_step(connection, self.check_current(connection), status="done", result=result)

    def check_current(self, connection: Connection) -> Row[Any]:
        """Lock and return the step row; raise `AttemptSupersededError` if the attempt is stale."""
        row = lock_step(connection, self.run_id, self.step, self.part)
        if row is None or row.attempt != self.number or row.status != "running":
            raise AttemptSupersededError(
                f"Attempt {self.number} of step {self.step} was superseded or cancelled."
            )
        return row


def run_step(
    context: StorageContext,
    run_id: str,
    step: str,
    part: str,
    step_function: Callable[[Attempt], None],
) -> None:
    """Call `step_function` unless the step is done, and record the error if it raises."""
    attempt = _claim_attempt(context, run_id, step, part)
    if attempt is None:
        return
    try:
        with route_findings(attempt.record_findings), _translate_full_disk_error():
            step_function(attempt)
    except BaseException as error:
        with suppress(AttemptSupersededError), context.database.transaction() as connection:
            end_step(
                connection,
                attempt.check_current(connection),
                status="failed",
                error=_format_error(error),
                final=isinstance(error, InputError),
            )
        raise


def lock_step(connection: Connection, run_id: str, step: str, part: str) -> Row[Any] | None:
    """Lock the run row and return the step row. One lock per run rules out deadlocks."""
    connection.execute(select(runs.c.id).where(runs.c.id == run_id).with_for_update())
    return connection.execute(select(steps).where(build_step_filter(run_id, step, part))).first()


def end_step(connection: Connection, row: Row[Any], **values: Any) -> None:
    seconds = row.seconds + (get_utc_now() - row.started_at).total_seconds()
    connection.execute(
        update(steps)
        .where(build_step_filter(row.run, row.step, row.part))
        .values(finished_at=get_utc_now(), seconds=seconds, **values)
    )


def begin_step(connection: Connection, run_id: str, step: str, part: str) -> Row[Any]:
    """Start the next attempt unless the step is done, and return the step row."""
    row = lock_step(connection, run_id, step, part)
    if row and row.status == "done":
        return row
    if connection.scalar(select(runs.c.status).where(runs.c.id == run_id)) != "running":
        raise InputError(f"Run {run_id} has ended. Start a new run; it reuses finished work.")
    initial_values = {
        "status": "running",
        "error": None,
        "final": False,
        "cpus": get_cpu_count(),
        "started_at": get_utc_now(),
    }
    statement = (
        update(steps).where(build_step_filter(run_id, step, part)).values(attempt=row.attempt + 1)
        if row
        else insert(steps).values(run=run_id, step=step, part=part, attempt=1, seconds=0, gpus=0)
    )
    statement = statement.values(finished_at=None, **initial_values)
    return connection.execute(statement.returning(steps)).one()


def _claim_attempt(context: StorageContext, run_id: str, step: str, part: str) -> Attempt | None:
    project = get_run_row(context, run_id).project
    with context.database.transaction() as connection:
        row = begin_step(connection, run_id, step, part)
    return (
        None if row.status == "done" else Attempt(context, project, run_id, step, part, row.attempt)
    )


@contextmanager
def _translate_full_disk_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        path = error.filename2 or error.filename or "the store or the temporary directory"
        raise TrainshedError(
            f"{error.strerror} for {path}. Free space, such as with `trainshed gc --yes`."
        ) from None


def _format_error(error: BaseException) -> str:
    if isinstance(error, TrainshedError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return redact_secrets(f"{type(error).__name__}: {error}")
