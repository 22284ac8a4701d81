"""What a project's owner must act on, for `trainshed status` and the dashboard."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from enum import IntEnum
from typing import Any

from sqlalchemy import Row, func, select

from trainshed.common.finding import Finding, truncate_findings
from trainshed.database.connection import Database
from trainshed.database.tables import get_utc_now, runs
from trainshed.results.findings import is_suggestion_run

# A failed prediction or evaluation that is never repeated would otherwise stay listed for ever.
FAILURE_WINDOW = timedelta(days=30)
RUN_NOUNS = {"train": "training run", "predict": "prediction", "evaluate": "evaluation"}
PRODUCTION_KINDS = ("production_score_fell", "drift")
"""Kinds of findings that concern the champion's results in production, worst first."""


class Urgency(IntEnum):
    FAILURE = 0
    PRODUCTION = 1
    DECISION = 2
    FINDING = 3


class AttentionItem(Finding, frozen=True):
    """An open finding, or a state of the project in the same form. `remedy` is its action."""

    project: str
    urgency: Urgency
    label: str
    """A few words for the project's status, such as "pending approval"."""
    run: str | None = None
    """The training run whose page has the details."""


def format_outcome(outcome: str) -> str:
    """Return the display form of a run's status or decision, or of an event's action."""
    return "not promoted" if outcome == "kept" else outcome.replace("_", " ")


def get_attention_items(
    database: Database, summaries: list[dict[str, Any]]
) -> dict[str, list[AttentionItem]]:
    """Return the items of each project summary, most urgent first, keyed by project name."""
    failed_runs = defaultdict(list)
    for run in _fetch_failed_runs(database):
        failed_runs[run.project].append(run)
    return {
        summary["project"]: sorted(
            _build_items(summary, failed_runs[summary["project"]]), key=lambda item: item.urgency
        )
        for summary in summaries
    }


def _build_items(summary: dict[str, Any], failed_runs: list[Row[Any]]) -> Iterator[AttentionItem]:
    project, pending, last_run = summary["project"], summary["pending"], summary["last_run"]
    for run in failed_runs:
        noun = RUN_NOUNS.get(run.kind, f"{run.kind} run")
        yield AttentionItem(
            project=project,
            urgency=Urgency.FAILURE,
            label=f"{noun} failed",
            kind="failed_run",
            subject=run.id,
            message=f"The last {noun}, of {run.started_at:%Y-%m-%d %H:%M} UTC, failed: {run.error}",
            remedy="Correct the cause, and run it again.",
            run=run.id if run.kind == "train" else None,
        )
    if pending:
        arguments = f"{project} {pending['version']}"
        yield AttentionItem(
            project=project,
            urgency=Urgency.DECISION,
            label="pending approval",
            kind="pending_version",
            subject=str(pending["version"]),
            message=f"Version {pending['version']} waits for approval. {pending['reason']}",
            remedy=f"Run `trainshed promote {arguments}` or `trainshed reject {arguments}`.",
            run=pending["run"],
        )
    elif not (summary["champion"] or failed_runs or (last_run and last_run["status"] == "running")):
        reason = last_run and last_run["reason"]
        yield AttentionItem(
            project=project,
            urgency=Urgency.DECISION,
            label="no champion",
            kind="no_champion",
            message=f"The project has no champion. {reason or ''}".strip(),
            remedy="Train again, or `trainshed promote` a version.",
            run=last_run and last_run["id"],
        )
    findings = truncate_findings(summary["findings"])
    for kind in PRODUCTION_KINDS:
        for finding in (item for item in findings if item.kind == kind):
            yield AttentionItem(
                **dict(finding),
                project=project,
                urgency=Urgency.PRODUCTION,
                label=kind.replace("_", " "),
            )
    for finding in (item for item in findings if item.kind not in PRODUCTION_KINDS):
        urgency = Urgency.DECISION if finding.blocks_promotion else Urgency.FINDING
        yield AttentionItem(
            **dict(finding), project=project, urgency=urgency, label="open findings"
        )


def _fetch_failed_runs(database: Database) -> list[Row[Any]]:
    """Return each project's last finished run of each kind, where it failed."""
    latest = (
        select(runs.c.project, runs.c.kind, func.max(runs.c.started_at).label("started_at"))
        .where(runs.c.status != "running", ~is_suggestion_run(runs.c.id))
        .group_by(runs.c.project, runs.c.kind)
        .subquery()
    )
    is_recent = runs.c.started_at > get_utc_now() - FAILURE_WINDOW
    return database.fetch_rows(
        select(*runs.c["id", "project", "kind", "started_at", "error"])
        .where(*(runs.c[column.name] == column for column in latest.c))
        .where(runs.c.status == "failed", (runs.c.kind == "train") | is_recent)
        .order_by(runs.c.kind.desc())
    )
