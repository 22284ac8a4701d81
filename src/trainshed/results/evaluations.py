"""Queries for evaluations and production scores."""

from typing import Any

from sqlalchemy import ColumnElement, Row, select

from trainshed.database.connection import Database
from trainshed.database.tables import production_scores, run_evaluations, runs
from trainshed.evaluation.measurement import Evaluation, ProductionScore


def get_run_evaluation(database: Database, run_id: str) -> Evaluation | None:
    """Return the result of an evaluation run, or the audit of a training run."""
    return next(map(_parse_evaluation, _fetch_evaluations(database, runs.c.id == run_id, 1)), None)


def list_evaluations(
    database: Database, project: str, limit: int, offset: int = 0
) -> list[dict[str, Any]]:
    """Return the newest evaluations and audits, each with its overall score."""
    summaries = []
    for row in _fetch_evaluations(database, runs.c.project == project, limit, offset):
        evaluation = _parse_evaluation(row)
        summaries.append(
            {"run": row.run, "started_at": row.started_at, "is_audit": row.kind == "train"}
            | evaluation.model_dump(include={"version", "source", "metric", "example_count"})
            | {"score": evaluation.intervals.get(evaluation.metric)}
        )
    return summaries


def list_production_scores(database: Database, project: str, limit: int) -> list[ProductionScore]:
    """Return the scores of the newest `limit` prediction runs that have labels, oldest first."""
    query = (
        select(production_scores, runs.c.version, runs.c.started_at.label("predicted_at"))
        .join(runs, runs.c.id == production_scores.c.run)
        .where(runs.c.project == project, production_scores.c.value.is_not(None))
        .order_by(runs.c.started_at.desc())
        .limit(limit)
    )
    return [ProductionScore.model_validate(row) for row in database.fetch_rows(query)][::-1]


def _fetch_evaluations(
    database: Database, run_filter: ColumnElement[bool], limit: int, offset: int = 0
) -> list[Row[Any]]:
    return database.fetch_rows(
        select(*run_evaluations.c["run", "result"], *runs.c["kind", "started_at", "version"])
        .join_from(run_evaluations, runs)
        .where(run_filter)
        .order_by(runs.c.started_at.desc())
        .limit(limit)
        .offset(offset)
    )


def _parse_evaluation(row: Row[Any]) -> Evaluation:
    # The gate numbers a challenger after its audit.
    return Evaluation.model_validate(row.result | {"version": row.result["version"] or row.version})
