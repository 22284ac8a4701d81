"""Recording of a run's findings. Callers hold the lock on the run's row."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, tuple_

from trainshed.common.finding import FINDING_KINDS, Finding
from trainshed.config.acceptance import AcceptedFinding, is_accepted
from trainshed.database.tables import candidates, models, run_findings, runs, versions

_IDENTITY_COLUMNS = ("run", "step", "part", "kind", "subject")


def insert_findings(
    connection: Connection, run_id: str, step: str, part: str, findings: Sequence[Finding]
) -> list[Finding]:
    """Record a job's `findings`, and return those that the project does not accept.

    They replace the job's findings of the same kind and subject, so a retry adds no duplicates.
    """
    if not findings:
        return []
    accept = _get_accept_entries(connection, run_id)
    last_position = select(func.max(run_findings.c.position)).where(run_findings.c.run == run_id)
    rows = [
        finding.model_dump()
        | {"run": run_id, "step": step, "part": part, "position": position}
        | {"accepted": is_accepted(accept, FINDING_KINDS[finding.kind].name, finding.subject)}
        for position, finding in enumerate(findings, (connection.scalar(last_position) or 0) + 1)
    ]
    has_same_identity = (run_findings.c[name] == bindparam(name) for name in _IDENTITY_COLUMNS)
    connection.execute(delete(run_findings).where(*has_same_identity), rows)
    connection.execute(insert(run_findings), rows)
    return [finding for finding, row in zip(findings, rows, strict=True) if not row["accepted"]]


def copy_model_findings(connection: Connection, run_id: str, model_ids: Collection[str]) -> None:
    """Copy the findings of the jobs that trained the reused `model_ids`, which do not run again."""
    training_jobs = (
        select(candidates.c.run, candidates.c.name)
        .join(models, (models.c.id == candidates.c.model) & (models.c.run == candidates.c.run))
        .where(models.c.id.in_(model_ids))
    )
    is_from_training_job = tuple_(run_findings.c.run, run_findings.c.part).in_(training_jobs)
    _copy_findings(connection, run_id, (run_findings.c.step == "train") & is_from_training_job)


def copy_identical_run_findings(
    connection: Connection, run_id: str, project: str, identical_run_id: str
) -> None:
    """Copy the findings of the steps that an unchanged run skips.

    The gate's reasons for approval are obsolete once no version is pending.
    """
    step = run_findings.c.step
    has_pending_version = (
        select(versions).where(versions.c.project == project, versions.c.status == "pending")
    ).exists()
    is_obsolete = (step == "judge") & run_findings.c.blocks_promotion & ~has_pending_version
    is_from_skipped_step = (run_findings.c.run == identical_run_id) & (step != "snapshot")
    _copy_findings(connection, run_id, is_from_skipped_step & ~is_obsolete)


def _copy_findings(connection: Connection, run_id: str, condition: ColumnElement[bool]) -> None:
    query = select(run_findings).where(condition).order_by(*run_findings.c["run", "position"])
    by_job: dict[tuple[str, str], list[Finding]] = {}
    for row in connection.execute(query):
        by_job.setdefault((row.step, row.part), []).append(Finding.model_validate(row))
    for (step, part), findings in by_job.items():
        insert_findings(connection, run_id, step, part, findings)


def _get_accept_entries(connection: Connection, run_id: str) -> list[AcceptedFinding]:
    """Return the run's `accept`. A prediction run uses that of the last training run before it."""
    run = connection.execute(select(runs).where(runs.c.id == run_id)).one()
    request = connection.scalar(
        select(runs.c.request)
        .where(runs.c.project == run.project, runs.c.kind == "train")
        .where(runs.c.started_at <= run.started_at)
        .order_by(runs.c.started_at.desc())
        .limit(1)
    )
    # A project that was recovered from the store has no training run.
    entries = request["project"].get("accept", []) if request else []
    return [AcceptedFinding.model_validate(entry) for entry in entries]
