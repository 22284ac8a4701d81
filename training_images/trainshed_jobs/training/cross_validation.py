"""Cross-validation in one fit: a network has several members, and each omits one fold."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from trainshed.datasets.snapshots.snapshot import InputArray, Snapshot
from trainshed.problems.predictions import HELD_OUT_SPLITS
from trainshed.recipes.phase import Phase
from trainshed.recipes.settings import Settings
from trainshed_jobs.problems.objective import Objective
from trainshed_jobs.runtime.backend import keras, ops
from trainshed_jobs.runtime.inference import compute_outputs
from trainshed_jobs.training.trainer import Trainer

MIN_GROUPS_PER_FOLD = 4


def assign_training_folds(snapshot: Snapshot, settings: Settings) -> np.ndarray | None:
    # Random folds of chronological data would reward interpolation in time.
    fold_count = 0 if snapshot.record.time_column else settings.fold_count
    train = snapshot.get_examples("train")
    return assign_folds(train.labels, train.groups, fold_count, settings.seed)


def assign_folds(
    strata: np.ndarray, groups: np.ndarray, fold_count: int, seed: int
) -> np.ndarray | None:
    """Return stratified folds (n,) that keep groups whole, or None if the groups are too few."""
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    if not fold_count or len(first_rows) < MIN_GROUPS_PER_FOLD * fold_count:
        return None
    order = np.lexsort((np.random.default_rng(seed).random(len(first_rows)), strata[first_rows]))
    return (np.argsort(order) % fold_count)[group_indices]


def count_folds(folds: np.ndarray | None) -> int:
    return 0 if folds is None else int(folds.max()) + 1


def fit_members(
    trainer: Trainer,
    members: keras.Model,
    phase: Phase,
    sources: Mapping[str, InputArray],
    folds: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Train `members`, whose logits are (n, member_count, output_count); return their means.

    The result has each held-out split. With `folds`, member m does not learn from the fold
    m % fold_count, and "train" has the out-of-fold logits.
    """
    learner = keras.Model(members.input, _MeanUnlessTraining()(members.output))
    member_trainer = replace(trainer, objective=_average_over_members(trainer.objective, folds))
    member_trainer.fit(learner, phase, sources["train"], sources["validation"])
    trainer.epochs_done = member_trainer.epochs_done

    logits = {split: compute_outputs(learner, sources[split]) for split in HELD_OUT_SPLITS}
    if folds is not None:
        flattened = keras.Model(members.input, keras.layers.Flatten()(members.output))
        by_member = compute_outputs(flattened, sources["train"])
        by_member = by_member.reshape(-1, *members.output.shape[1:])
        is_held_out = folds[:, None] == np.arange(by_member.shape[1]) % count_folds(folds)
        logits["train"] = by_member.mean(axis=1, where=is_held_out[:, :, None])
    return logits


class _MeanUnlessTraining(keras.Layer):
    def call(self, logits: Any, training: bool = False) -> Any:
        return logits if training else ops.mean(logits, axis=1)


def _average_over_members(objective: Objective, folds: np.ndarray | None) -> Objective:
    """Return the mean of the members' losses. The loss of their mean would train one network."""
    # Keras drops a last axis of size 1, and may pass the mean logits, which have no member axis.
    output_count = objective.target_slices[-1].stop

    class EnsembleObjective(type(objective)):  # type: ignore[misc]
        def build_targets(self, rows: np.ndarray, weights: np.ndarray, phase: Phase) -> np.ndarray:
            """With folds, a last column holds each row's fold."""
            targets = super().build_targets(rows, weights, phase)
            if folds is None:
                return targets
            return np.hstack([targets, folds[rows, None]], dtype=np.float32)

        def compute_loss(self, targets: Any, logits: Any, phase: Phase) -> Any:
            member_count = math.prod(logits.shape[1:]) // output_count
            flat = ops.reshape(logits, (-1, output_count))
            weights = 1
            if fold_count := count_folds(folds):
                targets, row_folds = targets[:, :-1], targets[:, -1:]
                is_used = ops.not_equal(row_folds, np.float32(np.arange(member_count) % fold_count))
                weights = ops.cast(is_used, "float32") * fold_count / (fold_count - 1)
            losses = super().compute_loss(ops.repeat(targets, member_count, axis=0), flat, phase)
            return ops.mean(weights * ops.reshape(losses, (-1, member_count)), axis=1)

        def compute_accuracy(self, targets: Any, logits: Any) -> Any:
            by_member = ops.reshape(logits, (ops.shape(logits)[0], -1, output_count))
            return super().compute_accuracy(targets, ops.mean(by_member, axis=1))

    return EnsembleObjective(*(getattr(objective, field.name) for field in fields(objective)))
