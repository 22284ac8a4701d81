"""Queries for recorded findings. They omit accepted findings, as the `findings` view does."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select, tuple_

from trainshed.common.finding import Finding
from trainshed.database.connection import Database
from trainshed.database.tables import run_findings, runs, suggested_inputs, versions


def list_run_findings(database: Database, run_id: str) -> list[Finding]:
    return [Finding.model_validate(row) for row in _fetch_findings(database, runs.c.id == run_id)]


def get_latest_findings(database: Database) -> dict[str, list[Finding]]:
    """Return the open findings, keyed by project name: those of its last run of each kind.

    A run that has not read its data is skipped, so that it does not hide earlier findings. So is a
    run that used a version other than the champion, or that suggested from an unlabelled pool.
    """
    run = runs.alias()
    is_on_champion = run.c.version.is_(None) | _has_version(
        run.c.project, "champion", versions.c.number == run.c.version
    )
    is_eligible = ((run.c.kind == "train") & run.c.snapshot.is_not(None)) | (
        (run.c.kind != "train") & (run.c.status == "succeeded") & is_on_champion
    )
    is_eligible &= ~is_suggestion_run(run.c.id)
    latest = select(run.c.project, run.c.kind, func.max(run.c.started_at)).where(is_eligible)
    is_latest = tuple_(*runs.c["project", "kind", "started_at"]).in_(
        latest.group_by(run.c.project, run.c.kind)
    )
    # The gate's reasons for approval are obsolete once a user has decided.
    is_obsolete = (
        (run_findings.c.step == "judge")
        & run_findings.c.blocks_promotion
        & ~_has_version(runs.c.project, "pending")
    )
    findings = defaultdict(list)
    for row in _fetch_findings(database, is_latest & ~is_obsolete):
        findings[row.project].append(Finding.model_validate(row))
    return findings


def is_suggestion_run(run_id: ColumnElement[str]) -> ColumnElement[bool]:
    """Such a run says nothing about production, so it neither raises nor clears an alarm."""
    return select(suggested_inputs.c.run).where(suggested_inputs.c.run == run_id).exists()


def _has_version(
    project: ColumnElement[str], status: str, *conditions: ColumnElement[bool]
) -> ColumnElement[bool]:
    has_status = (versions.c.project == project) & (versions.c.status == status)
    return select(versions.c.number).where(has_status, *conditions).exists()


def _fetch_findings(database: Database, run_filter: ColumnElement[bool]) -> Sequence[Row[Any]]:
    return database.fetch_rows(
        select(run_findings, runs.c.project)
        .join_from(runs, run_findings)
        .where(run_filter, ~run_findings.c.accepted)
        .order_by(runs.c.started_at, run_findings.c.position)
    )
