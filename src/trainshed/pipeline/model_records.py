"""Persistence of a trained model: files, training curves and scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Row, delete, insert, select, update

from trainshed.database.context import StorageContext
from trainshed.database.tables import (
    candidates,
    class_scores,
    epochs,
    metric_scores,
    models,
    scores,
)
from trainshed.datasets.snapshots.snapshot import Examples, Snapshot
from trainshed.modalities.registry import MODALITIES
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.provenance import (
    compute_digest,
    get_software_identity,
    get_software_metadata,
)
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import HELD_OUT_SPLITS, Predictions
from trainshed.problems.problem_type import PROBLEM_TYPES
from trainshed.recipes import weights
from trainshed.recipes.recipe import RECIPES
from trainshed.recipes.settings import Settings
from trainshed.registry.versions import MODEL_FILE
from trainshed.storage import Store
from trainshed.storage.base import compute_file_sha256


def get_weights_revision(store: Store, settings: Settings) -> str | None:
    return weights.get_revision(store, settings.backbone) if settings.backbone else None


def compute_work_key(store: Store, snapshot: Snapshot, settings: Settings) -> str:
    return compute_digest(
        snapshot.project,
        snapshot.id,
        settings.model_dump(mode="json"),
        get_weights_revision(store, settings),
        get_software_identity(),
        RECIPES[settings.recipe].version,
        MODALITIES[snapshot.modality].version,
    )


def get_trained_models(context: StorageContext, run_id: str) -> dict[str, Row[Any]]:
    """Return the model row of each trained candidate of the run, keyed by candidate name."""
    query = (
        select(models, candidates.c.name, candidates.c.settings)
        .join(candidates, candidates.c.model == models.c.id)
        .where(candidates.c.run == run_id)
        .order_by(candidates.c.position)
    )
    return {row.name: row for row in context.database.fetch_rows(query)}


def get_predictions_file_name(split: str, target_index: int) -> str:
    """Return the predictions file name for `split` and the model's target at `target_index`."""
    return f"{split}-{target_index + 1}.npz" if target_index else f"{split}.npz"


def load_predictions(
    store: Store, model_prefix: str, sha256: Mapping[str, str], split: str, target_index: int = 0
) -> Predictions:
    name = get_predictions_file_name(split, target_index)
    return Predictions.from_bytes(
        store.get_verified_path(f"{model_prefix}/{name}", sha256[name]).read_bytes()
    )


def build_predictions(
    snapshot: Snapshot,
    examples: Examples,
    card: ModelCard,
    probabilities: np.ndarray,
    target_index: int = 0,
) -> Predictions:
    """Build predictions for the examples that are labelled for the target at `target_index`.

    `probabilities` is a float array of shape (example_count, class_count).
    """
    return PROBLEM_TYPES[card.problem_type].build_predictions(
        snapshot.targets[target_index],
        card.targets[target_index],
        examples.ids,
        examples.truths[target_index],
        probabilities,
    )


def record_epoch(attempt: Attempt, epoch_metrics: Mapping[str, Any]) -> None:
    """Insert `epoch_metrics`, replacing an earlier attempt's rows from this epoch onwards."""
    with attempt.open_transaction() as connection:
        connection.execute(
            delete(epochs).where(
                epochs.c.run == attempt.run_id,
                epochs.c.candidate == attempt.part,
                epochs.c.epoch >= epoch_metrics["epoch"],
            )
        )
        connection.execute(
            insert(epochs).values(run=attempt.run_id, candidate=attempt.part, **epoch_metrics)
        )


def record_model(
    attempt: Attempt,
    snapshot: Snapshot,
    settings: Settings,
    model_file: Path,
    probabilities: Mapping[str, np.ndarray],
    extra_files: Sequence[Path] = (),
    **model_columns: Any,
) -> None:
    """Upload the model and its predictions, record the scores and mark the step done.

    `probabilities` maps each held-out split to a float array of shape (example_count, total class
    count of all targets). `model_columns` are additional columns of the `models` table.
    """
    store, card = attempt.context.store, ModelCard.from_archive(model_file)
    files = {MODEL_FILE: model_file} | {file.name: file for file in extra_files}
    score_rows, metric_rows, class_score_rows = [], [], []
    for split in HELD_OUT_SPLITS:
        examples, target_probabilities = (
            snapshot.get_examples(split),
            card.split_by_target(probabilities[split]),
        )
        for target_index, rule in enumerate(card.targets):
            predictions = build_predictions(
                snapshot, examples, card, target_probabilities[target_index], target_index
            )
            file = model_file.with_name(get_predictions_file_name(split, target_index))
            file.write_bytes(predictions.to_bytes())
            files[file.name] = file
            if len(predictions):
                row_key = {"model": attempt.output_prefix, "target": rule.name, "split": split}
                result = PROBLEM_TYPES[card.problem_type].compute_scores(predictions)
                metric_rows += [
                    row_key | {"metric": name, "value": value}
                    for name, value in result.metric_values.items()
                ]
                class_score_rows += [row_key | row.model_dump() for row in result.per_class]
                columns = result.model_dump(include={"examples", "labels", "confusion"})
                score_rows.append(row_key | columns | {"position": target_index})
    for name, file in files.items():
        store.upload(f"{attempt.output_prefix}/{name}", file)
    insert_model = insert(models).values(
        id=attempt.output_prefix,
        run=attempt.run_id,
        work_key=compute_work_key(store, snapshot, settings),
        sha256={name: compute_file_sha256(file) for name, file in files.items()},
        card=card.model_dump(mode="json"),
        bytes=model_file.stat().st_size,
        weights=get_weights_revision(store, settings),
        software=get_software_metadata(),
        removed=False,
        **model_columns,
    )
    with attempt.open_transaction() as connection:
        connection.execute(insert_model)
        if class_score_rows:
            connection.execute(insert(class_scores), class_score_rows)
        connection.execute(insert(scores), score_rows)
        connection.execute(insert(metric_scores), metric_rows)
        candidate_filter = candidates.c.run == attempt.run_id
        if attempt.part:  # otherwise the run has a single candidate
            candidate_filter &= candidates.c.name == attempt.part
        connection.execute(
            update(candidates).where(candidate_filter).values(model=attempt.output_prefix)
        )
        attempt.mark_done(connection)
