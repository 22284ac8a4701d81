"""The final steps, run in the orchestrator: publish the champion and close the run."""

from typing import Any

from sqlalchemy import Connection, Row, select, update

from trainshed.database.context import StorageContext
from trainshed.database.tables import candidates, get_utc_now, runs, steps
from trainshed.pipeline.attempts import end_step
from trainshed.pipeline.graph import STEPS
from trainshed.pipeline.predictions.policy import activate_run_policy
from trainshed.registry.champions import publish_champion
from trainshed.registry.versions import get_pending_version
from trainshed.results.run_request import get_run_row
from trainshed.results.run_result import RunResult, get_run_result

RUN_STOPPED_MESSAGE = "The run was stopped before it finished."


def find_run(context: StorageContext, origin: str) -> Row[Any] | None:
    return context.database.fetch_first(select(runs).where(runs.c.origin == origin))


def publish_run_champion(context: StorageContext, run_id: str) -> int | None:
    """Publish the champion and return the version that this run promoted, if any.

    Publishing unconditionally also repairs a publication that a crash interrupted.
    """
    run = get_run_row(context, run_id)
    if run.snapshot:  # the snapshot step validates the policy's class names
        activate_run_policy(context, run_id)
    publish_champion(context, run.project)
    return run.version if run.decision == "promoted" else None


def finish_run(context: StorageContext, run_id: str) -> RunResult:
    """Close the run at any stage. Jobs that are still running can no longer write."""
    run = get_run_row(context, run_id)
    unchanged_outcome = _get_unchanged_outcome(context, run) if run.same_as else None
    with context.database.transaction() as connection:
        run_filter = runs.c.id == run_id
        if (
            connection.scalar(select(runs.c.status).where(run_filter).with_for_update())
            == "running"
        ):
            jobs = select(steps).where(steps.c.run == run_id).order_by(steps.c.started_at)
            for job in connection.execute(jobs.where(steps.c.status == "running")).all():
                end_step(connection, job, status="failed", error=RUN_STOPPED_MESSAGE)
            outcome = unchanged_outcome or _get_run_outcome(
                connection, run_id, list(connection.execute(jobs))
            )
            connection.execute(
                update(runs).where(run_filter).values(finished_at=get_utc_now(), **outcome)
            )
    return get_run_result(context, run_id)


def abandon_run(context: StorageContext, run_id: str) -> None:
    """Close a run whose process has died, without counting the idle time as step duration."""
    with context.database.transaction() as connection:
        running_steps = update(steps).where(steps.c.run == run_id, steps.c.status == "running")
        connection.execute(running_steps.values(started_at=get_utc_now()))
    finish_run(context, run_id)


def _get_unchanged_outcome(context: StorageContext, run: Row[Any]) -> dict[str, Any]:
    identical_run, pending_version = (
        get_run_row(context, run.same_as),
        get_pending_version(context, run.project),
    )
    reason = f"Nothing has changed since run {identical_run.id}, so nothing was trained."
    if pending_version:
        reason += f" Version {pending_version.number} is still pending approval."
    return {
        "status": "unchanged",
        "winner": identical_run.winner,
        "decision": "pending" if pending_version else "kept",
        "reason": reason,
        "version": pending_version and pending_version.number,
    }


def _get_run_outcome(connection: Connection, run_id: str, jobs: list[Row[Any]]) -> dict[str, Any]:
    """Return the final status. Only optional jobs may fail, if any candidate trained."""
    trained_query = select(candidates).where(
        candidates.c.run == run_id, candidates.c.model.is_not(None)
    )
    has_model = connection.execute(trained_query).first() is not None
    errors = [
        job.error
        for job in jobs
        if job.status == "failed" and not (has_model and STEPS[job.step].is_optional)
    ]
    if not errors and any(STEPS[job.step].concludes_run for job in jobs):
        return {"status": "succeeded"}
    return {"status": "failed", "error": errors[0] if errors else RUN_STOPPED_MESSAGE}
