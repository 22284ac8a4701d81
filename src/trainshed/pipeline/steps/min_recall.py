"""`min_recall` affects only a model's decision rule, so changing it needs no training."""

import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Row, select

from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.gate import INEFFECTIVE_MIN_RECALL
from trainshed.common.progress import log_progress
from trainshed.database.tables import candidates, epochs, models, runs
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.finding_records import copy_model_findings
from trainshed.pipeline.model_records import (
    build_predictions,
    compute_work_key,
    load_predictions,
    record_epoch,
    record_model,
)
from trainshed.problems.model_card import MODEL_CARD_FILENAME, ModelCard
from trainshed.problems.policy import describe_changes
from trainshed.problems.predictions import HELD_OUT_SPLITS, Predictions
from trainshed.problems.problem_type import DEFAULT_COVERAGE, PROBLEM_TYPES
from trainshed.recipes.settings import Settings
from trainshed.registry.versions import MODEL_FILE
from trainshed.results.run_request import get_training_request
from trainshed.results.run_result import EpochResult
from trainshed.storage import Store


def reuse_weights(attempt: Attempt, snapshot: Snapshot, settings: Settings) -> bool:
    """Record a copy of a model that differs only in `min_recall`; return whether there was one."""
    context, store = attempt.context, attempt.context.store
    if get_training_request(context, attempt.run_id).force or not (
        model := _find_same_weights(attempt, snapshot, settings)
    ):
        return False
    log_progress(f"Refitting the decision rule of {attempt.part}, without training")
    card = ModelCard.model_validate(model.card)
    outputs = {s: _load_outputs(store, model, card, snapshot, s) for s in HELD_OUT_SPLITS}
    first_outputs = card.split_by_target(outputs["validation"])[0]
    card = _refit_rule(card, snapshot, first_outputs, settings.metric, settings.min_recall)
    curve = select(epochs).where(epochs.c.run == model.run, epochs.c.candidate == model.name)
    for row in context.database.fetch_rows(curve.order_by(epochs.c.epoch)):
        record_epoch(attempt, EpochResult.model_validate(row).model_dump())
    with attempt.open_transaction() as connection:
        copy_model_findings(connection, attempt.run_id, [model.id])
    original = store.get_verified_path(f"{model.id}/{MODEL_FILE}", model.sha256[MODEL_FILE])
    with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
        file = Path(directory, MODEL_FILE)
        with zipfile.ZipFile(original) as source, zipfile.ZipFile(file, "w") as target:
            for member in source.infolist():
                if member.filename != MODEL_CARD_FILENAME:
                    target.writestr(member, source.read(member))
        card.write_to_archive(file)
        columns = {"parameters": model.parameters, "seconds": 0, "hardware": model.hardware}
        record_model(attempt, snapshot, settings, file, outputs, **columns)
    return True


def check_min_recall_effect(
    model: Row[Any], snapshot: Snapshot, predictions: Mapping[str, Predictions]
) -> list[Finding]:
    """Return a finding if `min_recall` changes none of the model's held-out `predictions`."""
    settings, card = Settings.model_validate(model.settings), ModelCard.model_validate(model.card)
    if not settings.min_recall:
        return []
    card = _refit_rule(card, snapshot, predictions["validation"].probabilities, settings.metric, {})
    unconstrained = {
        split: build_predictions(snapshot, snapshot.get_examples(split), card, item.probabilities)
        for split, item in predictions.items()
    }
    if any((unconstrained[s].predicted != predictions[s].predicted).any() for s in predictions):
        return []
    test = predictions["test"]
    message = f"min_recall {describe_changes(card, test, test, [*settings.min_recall])}"
    return [INEFFECTIVE_MIN_RECALL.create_finding(message)]


def _find_same_weights(attempt: Attempt, snapshot: Snapshot, settings: Settings) -> Row[Any] | None:
    store = attempt.context.store
    query = (
        select(models, candidates.c.name, candidates.c.settings)
        .join(candidates, (candidates.c.model == models.c.id) & (candidates.c.run == models.c.run))
        .join(runs, runs.c.id == models.c.run)
        .where(runs.c.project == attempt.project, runs.c.snapshot == snapshot.id)
        .where(candidates.c.recipe == settings.recipe, ~models.c.removed)
        .order_by(models.c.id.desc())
    )
    for model in attempt.context.database.fetch_rows(query):
        earlier = settings.model_copy(update={"min_recall": model.settings["min_recall"]})
        if (
            earlier != settings
            and model.work_key == compute_work_key(store, snapshot, earlier)
            and all(store.has_checksum(f"{model.id}/{n}", sha) for n, sha in model.sha256.items())
        ):
            return model
    return None


def _load_outputs(
    store: Store, model: Row[Any], card: ModelCard, snapshot: Snapshot, split: str
) -> np.ndarray:
    """Return (example_count, output_count), with zeros where an example lacks a target's label."""
    examples = snapshot.get_examples(split)
    outputs = np.zeros((len(examples), card.output_count), np.float32)
    for index, part in enumerate(card.split_by_target(outputs)):
        stored = load_predictions(store, model.id, model.sha256, split, index)
        part[examples.target_labels[:, index] >= 0] = stored.probabilities
    return outputs


def _refit_rule(
    card: ModelCard,
    snapshot: Snapshot,
    validation_outputs: np.ndarray,
    metric: str,
    min_recall: Mapping[str, float],
) -> ModelCard:
    labels = snapshot.get_examples("validation").truths[0]
    coverage = card.interval.coverage if card.interval else DEFAULT_COVERAGE
    rule = PROBLEM_TYPES[card.problem_type].fit_decision_rule(
        snapshot.targets[0], validation_outputs, labels, metric, min_recall, coverage
    )
    return card.with_first_rule(rule)
