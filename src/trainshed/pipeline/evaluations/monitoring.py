"""The join step: score earlier predictions against new labels, and test the champion for a fall."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Row, delete, insert, select

from trainshed.common.errors import DamagedFileError, InputError
from trainshed.common.finding import Finding
from trainshed.common.finding_kinds import evaluation as kinds
from trainshed.database.context import StorageContext
from trainshed.database.tables import drift_checks, get_utc_now, production_scores, runs
from trainshed.datasets.snapshots.dataset_store import ARRAY_FILE_ERRORS
from trainshed.evaluation.estimates import estimate_metric, has_score_fallen
from trainshed.evaluation.measurement import MonitoringOutcome
from trainshed.evaluation.reasons import format_estimate
from trainshed.modalities.labelled_sources import open_labelled_examples
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.evaluations.label_join import LabelJoin, get_logged_row_groups
from trainshed.pipeline.evaluations.log_retention import (
    LOG_RETENTION,
    build_retained_run_filter,
    get_log_prefix,
)
from trainshed.pipeline.evaluations.requests import MonitoringRequest
from trainshed.pipeline.evaluations.scored_model import ScoredModel
from trainshed.pipeline.evaluations.scoring import check_labels
from trainshed.pipeline.step_state import get_step_state, list_step_parts
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.predictions import Predictions
from trainshed.registry.policy import apply_project_costs
from trainshed.registry.versions import list_versions
from trainshed.results.run_request import get_run_row


def run_join_step(attempt: Attempt) -> None:
    context, run = attempt.context, get_run_row(attempt.context, attempt.run_id)
    request, store = MonitoringRequest.model_validate(run.request), context.store
    settings = request.settings
    models = {
        version.number: ScoredModel.from_version(store, apply_project_costs(store, version))
        for version in list_versions(context, run.project)
    }
    champion, prediction_runs = models[run.version], _list_prediction_runs(context, run.project)
    cards = [champion.card, *(models[item.version].card for item in prediction_runs)]
    score_rows, champion_batches, has_champion_changed = [], [], False
    with open_labelled_examples(store, settings, cards, request.allowed) as examples:
        attempt.record_findings(examples.findings)
        check_labels(examples, champion, 0, settings.source)
        join, is_new = LabelJoin(examples, settings.id_column), np.zeros(len(examples), bool)
        for item in prediction_runs:
            model, stored = models[item.version], _load_joined_labels(context, item.labels_key)
            try:
                joined = list(join.join_run(model, _fetch_log_files(context, item.id)))
            except DamagedFileError:  # a lost log, or a rejected version's snapshot after `gc`
                continue
            has_changed = False
            for rows, predictions in joined:
                is_changed = _find_changed_labels(predictions, stored)
                is_new[rows[is_changed]] = True
                has_changed |= bool(is_changed.any())
            if has_changed:
                stored = _merge_predictions([*(part for _, part in joined), stored])
                score_rows.append(_store_score(attempt, item.id, model, stored))
            if stored and model is champion:
                champion_batches.append(stored)
                has_champion_changed |= has_changed
    if join.input_error and not join.is_matched.any():
        raise InputError(
            f"No label matched a prediction by `id_column`, nor by its inputs: {join.input_error}"
        )
    fall = _describe_fall(champion, champion_batches, request.tolerance)
    outcome = MonitoringOutcome(
        label_count=len(is_new),
        matched_count=int(join.is_matched.sum()),
        new_count=int(is_new.sum()),
        has_fallen=fall is not None,
        is_fall_new=fall is not None and has_champion_changed,
    )
    with attempt.open_transaction() as connection:
        attempt.record_findings(
            [*filter(None, [fall]), *_report_unused(join, prediction_runs)], connection
        )
        for row in score_rows:
            connection.execute(
                delete(production_scores).where(production_scores.c.run == row["run"])
            )
            connection.execute(insert(production_scores).values(row))
        attempt.mark_done(connection, outcome.model_dump(exclude={"scores"}))


def _list_prediction_runs(context: StorageContext, project: str) -> list[Row[Any]]:
    """Return the runs that have a log, newest first. `suggest` and 0.2.0 write none."""
    rows = context.database.fetch_rows(
        select(runs.c.id, runs.c.version, production_scores.c.labels_key)
        .join(drift_checks)  # its output was written, even if `fail_on_drift` then failed it
        .outerjoin(production_scores, production_scores.c.run == runs.c.id)
        .where(build_retained_run_filter(project))
        .order_by(runs.c.started_at.desc())
    )
    return [
        row for row in rows if get_step_state(context, row.id, "predict", "0").result.get("log")
    ]


def _fetch_log_files(context: StorageContext, run_id: str) -> list[Path]:
    parts = list_step_parts(context, run_id, "predict")
    logs = (get_step_state(context, run_id, "predict", part).result["log"] for part in parts)
    return [context.store.get_verified_path(log["key"], log["sha256"]) for log in logs]


def _load_joined_labels(context: StorageContext, key: str | None) -> Predictions | None:
    with suppress(FileNotFoundError, *ARRAY_FILE_ERRORS):  # if lost, they are joined again
        return Predictions.from_bytes(context.store.read(key)) if key else None
    return None


def _find_changed_labels(predictions: Predictions, stored: Predictions | None) -> np.ndarray:
    """Return a bool mask of the examples that `stored` lacks, or has with another label."""
    known = (
        dict(zip(stored.examples.tolist(), stored.truth.tolist(), strict=True)) if stored else {}
    )
    pairs = zip(predictions.examples.tolist(), predictions.truth.tolist(), strict=True)
    return np.array([known.get(name) != label for name, label in pairs], bool)


def _merge_predictions(parts: list[Predictions | None]) -> Predictions:
    """Concatenate `parts`, keeping the first occurrence of each example."""
    fields = [vars(part) for part in parts if part]
    values: dict[str, Any] = {
        name: np.concatenate([item[name] for item in fields])
        if isinstance(value, np.ndarray)
        else value
        for name, value in fields[0].items()
    }
    merged = Predictions(**values)
    return merged.select_rows(np.unique(merged.examples, return_index=True)[1])


def _store_score(
    attempt: Attempt, run_id: str, model: ScoredModel, predictions: Predictions
) -> dict[str, Any]:
    """Store the prediction run's joined labels, and return its row of `production_scores`."""
    key = f"{get_log_prefix(attempt.project, run_id)}/labels-{attempt.run_id}-{attempt.number}.npz"
    attempt.context.store.write(key, predictions.to_bytes())
    score = estimate_metric(predictions, get_logged_row_groups(predictions), model.metric)
    reported = model.estimate_test_score()
    return (score.model_dump() if score else {}) | {
        "run": run_id,
        "labels_key": key,
        "labelled_at": get_utc_now(),
        "examples": len(predictions),
        "metric": model.metric,
        "reported": reported and reported.value,
    }


def _describe_fall(
    champion: ScoredModel, batches: list[Predictions], tolerance: float
) -> Finding | None:
    """Test the newest 1, 2, 4, ... `batches`, to detect both sudden and slight falls."""
    if not (batches and (reported := champion.estimate_test_score())):
        return None
    metric = champion.metric
    windows = sorted(
        {min(2**power, len(batches)) for power in range(len(batches).bit_length() + 1)}
    )
    for window in windows:
        pooled = _merge_predictions([*batches[:window]])
        observed = estimate_metric(pooled, get_logged_row_groups(pooled), metric)
        if observed and has_score_fallen(reported, observed, metric, tolerance, len(windows)):
            return kinds.PRODUCTION_SCORE_FELL.create_finding(
                f"The {METRICS[metric].display_name} of {champion.description} is "
                f"{format_estimate(observed, metric)} on its latest {len(pooled):,} labelled "
                f"predictions, but {format_estimate(reported, metric)} on its test split."
            )
    return None


def _report_unused(join: LabelJoin, prediction_runs: list[Row[Any]]) -> Iterator[Finding]:
    if seen_count := int((join.is_seen & ~join.is_matched).sum()):
        yield kinds.SEEN_EXAMPLES.create_finding(
            f"Left out {seen_count:,} labels of inputs that the predicting version had seen in "
            "training."
        )
    elif not join.is_matched.any():
        yield kinds.UNMATCHED_LABELS.create_finding(
            f"No label matches an input of the {len(prediction_runs):,} prediction runs of the "
            f"last {LOG_RETENTION.days} days."
        )
