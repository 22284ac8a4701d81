"""Queries for orchestrators: which jobs a run has, and the state of each."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from sqlalchemy import Row, exists, select, update

from trainshed.common.redaction import redact_secrets
from trainshed.database.context import StorageContext
from trainshed.database.tables import candidates, runs, steps
from trainshed.pipeline.attempts import begin_step, build_step_filter, end_step, lock_step
from trainshed.pipeline.graph import STEPS
from trainshed.pipeline.graph.step import CandidateFanOut, ResultFanOut, Step
from trainshed.project.definition import Project
from trainshed.results.run_request import get_run_row, get_training_request


@dataclass(frozen=True)
class StepState:
    status: str = "waiting"
    error: str | None = None
    final: bool = False
    """Whether the failure is deterministic, so that a retry would fail too."""
    attempt: int = 0
    result: Any = None


def get_run_project(context: StorageContext, run_id: str) -> Project:
    return get_training_request(context, run_id).project


def get_step_state(context: StorageContext, run_id: str, step: str, part: str = "") -> StepState:
    row = context.database.fetch_first(select(steps).where(build_step_filter(run_id, step, part)))
    return (
        StepState(row.status, row.error, row.final, row.attempt, row.result) if row else StepState()
    )


def list_candidate_rows(context: StorageContext, run_id: str) -> list[Row[Any]]:
    query = select(candidates).where(candidates.c.run == run_id).order_by(candidates.c.position)
    return context.database.fetch_rows(query)


def list_step_parts(
    context: StorageContext, run_id: str, step: str, task_id: str | None = None
) -> list[str]:
    """List the parts of `step`, or of its fan-out `task_id`. A single job has the part ""."""
    fan_outs = [each for each in STEPS[step].fan_outs if task_id in (None, each.task_id)]
    order = (get_step_state(context, run_id, "snapshot").result or {}).get("training_order", [])
    ranks = {name: rank for rank, name in enumerate(order)}
    parts: list[str | None] = [
        fan_out.get_part(row.name, row.backbone)
        for row in sorted(
            list_candidate_rows(context, run_id), key=lambda row: ranks.get(row.name, 0)
        )
        for fan_out in fan_outs
        if isinstance(fan_out, CandidateFanOut)
    ]
    for fan_out in fan_outs:
        if isinstance(fan_out, ResultFanOut):
            result = get_step_state(context, run_id, fan_out.step).result or {fan_out.key: ()}
            parts += map(str, range(len(result[fan_out.key])))
    return list(dict.fromkeys(filter(None, parts))) if fan_outs else [""]


def is_job_needed(context: StorageContext, run_id: str, step: str, part: str = "") -> bool:
    """Return whether the job can run and has work to do, and therefore needs a pod."""
    return (
        not get_run_row(context, run_id).same_as
        and _is_unblocked(context, run_id, STEPS[step])
        and _has_work(context, run_id, STEPS[step], part)
    )


def _has_work(context: StorageContext, run_id: str, step: Step, part: str) -> bool:
    if get_step_state(context, run_id, step.name, part).status == "done":
        return False
    return not step.condition or resolve_name(step.condition)(context, run_id, part)


def _is_unblocked(context: StorageContext, run_id: str, step: Step) -> bool:
    """Return whether no upstream job has failed or is still due, unless `step` tolerates that."""
    return step.runs_after_failure or all(
        _is_unblocked(context, run_id, STEPS[name])
        and not any(
            _has_work(context, run_id, STEPS[name], part)
            for part in list_step_parts(context, run_id, name)
        )
        for name in step.upstream
    )


def is_retry_needed(context: StorageContext, run_id: str, step: str, part: str = "") -> bool:
    """Return whether a job whose pod has disappeared should be retried.

    A cancelled run deletes its pods before their tasks are notified.
    """
    return get_run_row(context, run_id).status == "running" and is_job_needed(
        context, run_id, step, part
    )


def record_failure(
    context: StorageContext, run_id: str, step: str, part: str, message: str, final: bool = False
) -> None:
    """Record the failure of a job that was killed or never started and so recorded no error."""
    message = redact_secrets(message)
    with context.database.transaction() as connection:
        row = lock_step(connection, run_id, step, part)
        if row and row.status == "failed":
            # A closed run keeps its errors: closing it is what terminated the job.
            is_run_open = exists().where(runs.c.id == run_id, runs.c.status == "running")
            statement = update(steps).where(build_step_filter(run_id, step, part), is_run_open)
            connection.execute(statement.values(error=message, final=final))
            return
        row = row or begin_step(connection, run_id, step, part)
        if row.status == "running":
            end_step(connection, row, status="failed", error=message, final=final)
