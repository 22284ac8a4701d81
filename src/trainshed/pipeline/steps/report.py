"""Report generation. A failure here does not fail the run or discard its models."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from trainshed import reporting
from trainshed.common.finding_kinds.runtime import INCOMPLETE_REPORT
from trainshed.common.progress import log_progress
from trainshed.config.policy import PredictionPolicy
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.registry import MODALITIES
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.model_records import get_trained_models, load_predictions
from trainshed.pipeline.step_state import get_run_project
from trainshed.problems.model_card import ModelCard
from trainshed.problems.policy import compare_error_rates
from trainshed.problems.predictions import HELD_OUT_SPLITS, Predictions
from trainshed.recipes import embeddings
from trainshed.recipes.settings import Settings
from trainshed.reporting.label_issues import LabelIssue, encode_label_issues_csv, find_label_issues
from trainshed.results.run_request import get_run_row
from trainshed.results.run_result import get_run_result
from trainshed.storage import Store


def write_report(
    attempt: Attempt,
    snapshot: Snapshot,
    predictions: dict[str, dict[str, Predictions]],
    model_path: Path,
) -> str | None:
    """Write the report for the winner at `model_path`; return its key, or None on failure."""
    store = attempt.context.store
    trained = get_trained_models(attempt.context, attempt.run_id)
    settings = [Settings.model_validate(model.settings) for model in trained.values()]
    winner = trained[get_run_row(attempt.context, attempt.run_id).winner]
    explanation: dict[str, Any] = {}
    label_issues, report_key = [], None
    log_progress("Rendering the report")
    with _suppress_report_errors(attempt, "The model explanation"):
        explain_model = resolve_name(MODALITIES[snapshot.modality].explain_model)
        explanation = explain_model(
            model_path, snapshot, predictions[winner.name]["validation"], settings
        )
    with _suppress_report_errors(attempt, "Suspected label issues"):
        if label_issues := _find_cached_label_issues(store, snapshot, settings):
            store.write(
                f"{attempt.output_prefix}/suspects.csv", encode_label_issues_csv(label_issues)
            )
    with _suppress_report_errors(attempt, "The report"):
        further_predictions = [
            {
                s: load_predictions(store, winner.id, winner.sha256, s, index)
                for s in HELD_OUT_SPLITS
            }
            for index in range(1, len(snapshot.targets))
        ]
        html = reporting.render_report(
            get_run_result(attempt.context, attempt.run_id),  # with the findings recorded above
            snapshot,
            predictions,
            label_issues=label_issues,
            additional_predictions=further_predictions,
            policy_effects=compare_error_rates(
                ModelCard.model_validate(winner.card),
                PredictionPolicy.from_project(get_run_project(attempt.context, attempt.run_id)),
                predictions[winner.name],
                winner.settings["min_recall"],
            ),
            **explanation,
        )
        store.write(f"{attempt.output_prefix}/report.html", html.encode(errors="backslashreplace"))
        report_key = f"{attempt.output_prefix}/report.html"
    return report_key


def _find_cached_label_issues(
    store: Store, snapshot: Snapshot, settings: list[Settings]
) -> list[LabelIssue]:
    if snapshot.targets[0].outputs:  # the search compares classes, and these are only strata
        return []
    for candidate in (item for item in settings if item.backbone):
        ids = snapshot.get_examples("train").ids
        cache = embeddings.open_cache(
            store, snapshot.project, candidate, embeddings.POOLED, "train"
        )
        if not len(cache.find_missing_indices(ids)):
            return find_label_issues(snapshot, cache.get_rows(ids))
    return []


@contextmanager
def _suppress_report_errors(attempt: Attempt, section_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log_progress(traceback.format_exc())
        message = f"{section_name} could not be generated ({type(error).__name__})."
        attempt.record_findings([INCOMPLETE_REPORT.create_finding(message, section_name)])
