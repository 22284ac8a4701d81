"""Project status queries over the SQL views, for `trainshed status` and the dashboard."""

import math
from datetime import datetime, timedelta
from itertools import product
from typing import Any

from sqlalchemy import Boolean, Column, Executable, Select, and_, bindparam, select, text

from trainshed.common.errors import InputError
from trainshed.database.connection import Database
from trainshed.database.tables import (
    UtcDateTime,
    candidates,
    get_utc_now,
    history,
    metric_scores,
    models,
    policy_effects,
    projects,
    runs,
    scores,
    versions,
)
from trainshed.problems.evidence import PolicyEffect
from trainshed.problems.metric_registry import METRICS
from trainshed.registry.versions import RETAINED_STATUSES
from trainshed.results.attention import get_attention_items
from trainshed.results.evaluations import list_evaluations, list_production_scores
from trainshed.results.findings import get_latest_findings

RowDict = dict[str, Any]

COST_WINDOW_DAYS = 30
RUN_COLUMNS = ("id", "project", "status", "decision", "reason", "error", "report", "started_at")
# SQLite returns these columns as text and integers unless their types are declared.
VIEW_TYPES: dict[str, Any] = {
    **dict.fromkeys(("started_at", "finished_at", "trained_at", "champion_since"), UtcDateTime),
    **dict.fromkeys(("winner", "reused", "raised"), Boolean),
}


def list_project_names(database: Database, project: str | None = None) -> list[str]:
    names = [row.name for row in database.fetch_rows(select(projects).order_by(projects.c.name))]
    if project is None:
        return names
    if project not in names:
        hint = f"The projects are {', '.join(names)}." if names else "No project has run yet."
        raise InputError(f"There is no project {project!r} in the database. {hint}")
    return [project]


def get_project_summaries(database: Database, names: list[str]) -> list[RowDict]:
    """Return each project's champion, pending version, last run, cost and findings.

    `last_drift` is the champion's last drift check, and `attention` lists what needs a user.
    """
    run_alias = runs.alias()
    last_run = (
        select(run_alias.c.id)
        .where(run_alias.c.project == projects.c.name, run_alias.c.kind == "train")
        .order_by(run_alias.c.started_at.desc())
        .limit(1)
    )
    last_runs = select(last_run.scalar_subquery()).select_from(projects)
    version_query = select(
        versions.c.project,
        versions.c.number.label("version"),
        *versions.c["reason", "test_accuracy"],
    ).where(versions.c.status == "pending")
    champion_query = select(
        versions.c.number.label("version"),
        *versions.c["project", "candidate", "test_accuracy", "reason"],
        versions.c.created_at.label("trained_at"),
        versions.c.changed_at.label("champion_since"),
    ).where(versions.c.status == "champion")
    queries = {
        "last_run": select(*runs.c[RUN_COLUMNS]).where(runs.c.id.in_(last_runs)),
        "last_drift": build_view_query(
            "SELECT * FROM drift WHERE run IN (SELECT (SELECT run FROM drift d"
            " WHERE d.project = v.project AND d.version = v.number"
            " AND NOT EXISTS (SELECT 1 FROM suggested_inputs s WHERE s.run = d.run)"
            " ORDER BY started_at DESC LIMIT 1) FROM versions v WHERE v.status = 'champion')"
        ),
        "costs": build_view_query(
            "SELECT project, SUM(cpu_hours) AS cpu_hours, SUM(gpu_hours) AS gpu_hours"
            " FROM run_costs WHERE started_at > :since GROUP BY project",
            since=get_utc_now() - timedelta(days=COST_WINDOW_DAYS),
        ),
    }
    rows = {
        "champion": _fetch_scored_versions(database, champion_query),
        "pending": _fetch_scored_versions(database, version_query),
    }
    rows |= {key: fetch_dicts(database, query) for key, query in queries.items()}
    indexed = {key: {row["project"]: row for row in section} for key, section in rows.items()}
    findings = get_latest_findings(database)
    summaries: list[RowDict] = [
        {"project": name, "findings": findings.get(name, [])}
        | {key: indexed[key].get(name) for key in indexed}
        for name in names
    ]
    attention = get_attention_items(database, summaries)
    return [summary | {"attention": attention[summary["project"]]} for summary in summaries]


def get_project_details(
    database: Database, project: str, limit: int = 10, offset: int = 0
) -> RowDict:
    """Return the summary, the latest leaderboard and `limit` rows of each list, newest first.

    Each list skips `offset` rows. `versions` and `runs` always include the champion's.
    """
    summary = get_project_summaries(database, [project])[0]
    champion = summary["champion"] or {"version": None, "run": None}
    version_columns = versions.c[
        "number", "status", "candidate", "test_accuracy", "reason", "created_at"
    ]
    version_query = (
        select(*version_columns)
        .where(versions.c.project == project)
        .order_by(versions.c.number.desc())
    )
    events = (
        select(history, runs.c.kind.label("run_kind"))
        .outerjoin(runs, (runs.c.project == project) & (history.c.who == "run " + runs.c.id))
        .where(history.c.project == project)
    )
    training_runs = (
        select(*runs.c[RUN_COLUMNS])
        .where(runs.c.project == project, runs.c.kind == "train")
        .order_by(runs.c.started_at.desc())
    )

    def select_page(query: Select[Any], key: Column[Any], pinned_key: Any) -> Select[Any]:
        page_keys = query.with_only_columns(key).limit(limit).offset(offset).correlate(None)
        return query.where(key.in_(page_keys) | (key == pinned_key))

    sections = {
        "versions": _fetch_scored_versions(
            database, select_page(version_query, versions.c.number, champion["version"])
        ),
        "history": fetch_dicts(
            database, events.order_by(history.c.sequence.desc()).limit(limit).offset(offset)
        ),
        "runs": fetch_dicts(database, select_page(training_runs, runs.c.id, champion["run"])),
    }
    drift_query = (
        "SELECT d.*, c.low_confidence, c.out_of_distribution FROM drift d"
        " LEFT JOIN review_counts c ON c.run = d.run"
        " WHERE project = :project ORDER BY started_at DESC"
        " LIMIT :limit OFFSET :offset"
    )
    sections["drift"] = fetch_dicts(
        database, build_view_query(drift_query, project=project, limit=limit, offset=offset)
    )
    suggestion_query = (
        "SELECT * FROM suggestions WHERE position <= :limit AND run = (SELECT run FROM suggestions"
        " WHERE project = :project ORDER BY started_at DESC LIMIT 1) ORDER BY position"
    )
    sections["suggestions"] = fetch_dicts(
        database, build_view_query(suggestion_query, project=project, limit=limit)
    )
    policy = database.fetch_first(
        select(policy_effects)
        .join(runs)
        .where(runs.c.project == project, runs.c.kind == "train")
        .where(policy_effects.c.version == champion["version"])
        .order_by(runs.c.started_at.desc())
        .limit(1)
    )
    summary["policy"] = PolicyEffect.model_validate(policy).format_lines() if policy else []
    last_run = database.fetch_first(training_runs.where(runs.c.snapshot.is_not(None)).limit(1))
    sections["leaderboard"] = get_leaderboard(database, last_run.id) if last_run else []
    sections["evaluations"] = list_evaluations(database, project, limit, offset)
    return summary | sections | {"production": list_production_scores(database, project, limit)}


def get_leaderboard(database: Database, run_id: str) -> list[RowDict]:
    """Return the run's candidates: the winner first, then from best to worst validation score.

    Each row has `validation_` and `test_` keys for every metric.
    """
    query = "SELECT * FROM leaderboard WHERE run = :run ORDER BY candidate"
    rows = fetch_dicts(database, build_view_query(query, run=run_id))
    values = _fetch_candidate_scores(database, [run_id])
    for row, split, name in product(rows, ("validation", "test"), METRICS.names):
        row[f"{split}_{name}"] = values.get((run_id, row["candidate"], split, name))

    stored_models = (
        select(candidates.c.name)
        .join(models, models.c.id == candidates.c.model)
        .where(candidates.c.run == run_id, ~models.c.removed)
    )
    stored_names = {row.name for row in database.fetch_rows(stored_models)}
    for row in rows:
        row["has_model"] = row["candidate"] in stored_names

    def get_sort_key(row: RowDict) -> tuple[bool, float]:
        value = row[f"validation_{row['metric']}"]
        signed_score = (
            -math.inf if value is None else METRICS[row["metric"]].get_signed_score(value)
        )
        return not row["winner"], -signed_score

    return sorted(rows, key=get_sort_key)


def get_score_history(database: Database, project: str, limit: int) -> list[RowDict]:
    """Return the winners' latest `limit` test scores, oldest first, with a key per metric."""
    query = (
        "SELECT * FROM metric_history WHERE project = :project AND split = 'test'"
        " ORDER BY started_at DESC LIMIT :limit"
    )
    rows = fetch_dicts(database, build_view_query(query, project=project, limit=limit))[::-1]
    values = _fetch_candidate_scores(database, [row["run"] for row in rows])
    for row, name in product(rows, METRICS.names):
        row[name] = values.get((row["run"], row["candidate"], "test", name))
    return rows


def list_manual_champion_changes(database: Database, project: str) -> list[RowDict]:
    """Return the promotions and rollbacks that no run made, oldest first."""
    query = select(history).where(
        history.c.project == project,
        history.c.action.in_(("promoted", "rolled_back", "restored")),
        ~history.c.who.startswith("run "),
    )
    return fetch_dicts(database, query.order_by(history.c.sequence))


def _select_first_target_scores() -> Select[Any]:
    is_same_row = and_(
        *(scores.c[key] == metric_scores.c[key] for key in ("model", "target", "split"))
    )
    return select(metric_scores).join(scores, is_same_row).where(scores.c.position == 0)


def _fetch_candidate_scores(
    database: Database, run_ids: list[str]
) -> dict[tuple[str, ...], float | None]:
    """Return the first target's scores, keyed by (run, candidate, split, metric)."""
    query = (
        _select_first_target_scores()
        .add_columns(*candidates.c["run", "name"])
        .join(candidates, candidates.c.model == scores.c.model)
        .where(candidates.c.run.in_(run_ids))
    )
    return {
        (row.run, row.name, row.split, row.metric): row.value for row in database.fetch_rows(query)
    }


def _fetch_scored_versions(database: Database, version_query: Select[Any]) -> list[RowDict]:
    """Fetch versions, adding the `metric` that selected each and its `test_score`.

    A version recovered from the store has only its accuracy. Also add the `run` that created it,
    if the database has that, with `has_report` and `has_model`.
    """
    creating_run = select(runs.c.id).where(
        runs.c.project == versions.c.project,
        runs.c.version == versions.c.number,
        runs.c.kind == "train",
    )
    creating_run = creating_run.order_by(runs.c.started_at).limit(1)
    version_rows = fetch_dicts(
        database,
        version_query.add_columns(
            versions.c.lineage,
            versions.c.status.in_(RETAINED_STATUSES).label("has_model"),
            creating_run.scalar_subquery().label("run"),
        ),
    )
    stored_models = select(models.c.id).where(
        models.c.id.in_([version["lineage"]["folder"] for version in version_rows]),
        ~models.c.removed,
    )
    stored_ids = {row.id for row in database.fetch_rows(stored_models)}
    reported_runs = select(runs.c.id).where(
        runs.c.id.in_([version["run"] for version in version_rows]), runs.c.report.is_not(None)
    )
    reported_ids = {row.id for row in database.fetch_rows(reported_runs)}
    test_score_query = _select_first_target_scores().where(
        scores.c.model.in_([version["lineage"]["folder"] for version in version_rows]),
        scores.c.split == "test",
    )
    values = {(row.model, row.metric): row.value for row in database.fetch_rows(test_score_query)}
    for version in version_rows:
        lineage = version.pop("lineage")
        model, metric = lineage["folder"], lineage["settings"].get("metric")
        version["has_model"] |= model in stored_ids
        version["has_report"] = version["run"] in reported_ids
        if (model, metric) in values:
            version |= {"metric": metric, "test_score": values[model, metric]}
        else:
            version |= {"metric": "accuracy", "test_score": version["test_accuracy"]}
    return version_rows


def build_view_query(query: str, **values: Any) -> Executable:
    parameters = (
        bindparam(name, value, UtcDateTime if isinstance(value, datetime) else None)
        for name, value in values.items()
    )
    return text(query).bindparams(*parameters).columns(**VIEW_TYPES)


def fetch_dicts(database: Database, query: Executable) -> list[RowDict]:
    return [row._asdict() for row in database.fetch_rows(query)]
