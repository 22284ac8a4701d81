"""Cached predictions of the champion for the test split of a new snapshot."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from trainshed.common.errors import DamagedFileError
from trainshed.datasets.snapshots.dataset_store import ARRAY_FILE_ERRORS
from trainshed.datasets.snapshots.snapshot import InputArray, Snapshot
from trainshed.evaluation.approval import format_names
from trainshed.inference.labelling import PredictFunction
from trainshed.modalities.registry import MODALITIES
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.model_records import build_predictions, load_predictions
from trainshed.pipeline.step_state import get_run_project
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import Predictions
from trainshed.registry.versions import MODEL_FILE, ModelVersion
from trainshed.results.run_request import get_training_request
from trainshed.storage import Store


class IncompatibleChampionError(Exception):
    """The champion cannot accept this data. The message is a predicate of "the champion"."""


def get_score_cache_key(version: ModelVersion) -> str:
    return f"projects/{version.project}/scores/{version.lineage.sha256[MODEL_FILE]}.npz"


def get_champion_predictions(
    attempt: Attempt,
    version: ModelVersion,
    snapshot: Snapshot,
    load_predictor: Callable[[], PredictFunction],
) -> Predictions:
    """Return first-target predictions in the snapshot's order, with its current labels.

    `probabilities` is float32 of shape (test_count, class_count). Only uncached examples are
    predicted, and `load_predictor` is called only if there are any.
    """
    store, card, key = attempt.context.store, version.card, get_score_cache_key(version)
    if card.problem_type != get_run_project(attempt.context, attempt.run_id).problem_type:
        raise IncompatibleChampionError(f"has another `problem_type`, {card.problem_type}")
    examples = snapshot.get_examples("test")
    rows = np.full(len(examples), -1)
    probabilities = np.zeros((len(examples), len(card.classes)), np.float32)
    if cached := _load_cached_predictions(store, version):
        row_by_id = {example_id: row for row, example_id in enumerate(cached.examples.tolist())}
        rows[:] = [row_by_id.get(example_id, -1) for example_id in examples.ids.tolist()]
        probabilities = cached.probabilities[rows]

    is_cacheable = not snapshot.find_retired_columns(card)  # those columns are permuted
    uncached_indices = np.flatnonzero((rows < 0) | (not is_cacheable))
    if len(uncached_indices):
        inputs, predict = _get_test_inputs(attempt, snapshot, card), load_predictor()
        batch_size = MODALITIES[card.modality].scoring_batch_size
        for start in range(0, len(uncached_indices), batch_size):
            batch_indices = uncached_indices[start : start + batch_size]
            probabilities[batch_indices] = card.split_by_target(predict(inputs[batch_indices]))[0]
    predictions = build_predictions(snapshot, examples, card, probabilities)
    if len(uncached_indices) and is_cacheable:
        store.write(key, predictions.to_bytes())
    return predictions


def _load_cached_predictions(store: Store, version: ModelVersion) -> Predictions | None:
    with suppress(FileNotFoundError, *ARRAY_FILE_ERRORS):
        return Predictions.from_bytes(store.read(get_score_cache_key(version)))
    with suppress(DamagedFileError):
        return load_predictions(store, version.lineage.folder, version.lineage.sha256, "test")
    return None


def _get_test_inputs(attempt: Attempt, snapshot: Snapshot, card: ModelCard) -> InputArray:
    if missing := snapshot.find_missing_columns(card):
        raise IncompatibleChampionError(
            f"requires {format_names(missing, 'column', 'columns')}, which the data no longer has"
        )
    if not snapshot.has_shape(card.input_shape):  # promoted after this run's snapshot step
        request = get_training_request(attempt.context, attempt.run_id)
        resized_snapshot = take_snapshot(
            attempt.context.store,
            attempt.project,
            request.project,
            shapes=[card.input_shape],
            allowed_locations=request.allowed,
        )
        if resized_snapshot.id != snapshot.id:
            raise IncompatibleChampionError(
                "requires a different image size, and the data changed during the run"
            )
    return snapshot.get_model_inputs(card, "test")
