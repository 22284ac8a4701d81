"""Boosted trees for every target and fold of a table, as components of a model."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trainshed.common.progress import track_progress
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.problems.predictions import HELD_OUT_SPLITS
from trainshed.recipes.booster import ROUNDS_PER_EPOCH, Booster
from trainshed.recipes.phase import Phase
from trainshed.recipes.settings import Settings
from trainshed_jobs.modalities.tabular.encoding import concatenate_features
from trainshed_jobs.recipes.encoded_table import Component, EncodedTable
from trainshed_jobs.recipes.trees.boosting import BoostedTrees, LabelledRows, fit_boosted_trees
from trainshed_jobs.recipes.trees.features import TreeFeatures, get_max_feature_count
from trainshed_jobs.recipes.trees.forest import Tree, build_forest
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import compute_outputs
from trainshed_jobs.training.trainer import Trainer

MAX_CELL_COUNT, CELLS_PER_OUTPUT = 100_000_000, 10
"""Trees learn from a sample of a table whose features and gradients have more cells."""

FittedBooster = tuple[Component, list[dict[str, Any]]]
"""A component and the records of its epochs."""
_last_fit: dict[Hashable, list[FittedBooster]] = {}
"""`trees` and `ensemble` have the same trees, which a process that trains both fits only once."""


def fit_tree_components(
    table: EncodedTable, snapshot: TableSnapshot, settings: Settings, trainer: Trainer
) -> list[Component]:
    """Return one component for each of `settings.boosters`, trained by the first phase."""
    fields = settings.model_dump_json(include={"seed", "boosters", "fold_count", "loss_weights"})
    key = (snapshot.id, type(trainer.objective), settings.phases[0].model_dump_json(), fields)
    is_cached = key in _last_fit
    if not is_cached:
        _last_fit.clear()
        _last_fit[key] = _fit_boosters(table, snapshot, settings, trainer)
    for _, records in _last_fit[key]:
        for record in records:
            trainer.epochs_done += 1
            seconds = 0 if is_cached else record["seconds"]
            trainer.on_epoch(record | {"epoch": trainer.epochs_done, "seconds": seconds})
    return [component for component, _ in _last_fit[key]]


def _fit_boosters(
    table: EncodedTable, snapshot: TableSnapshot, settings: Settings, trainer: Trainer
) -> list[FittedBooster]:
    phase, objective = settings.phases[0], trainer.objective
    row_width = get_max_feature_count(table.columns) + CELLS_PER_OUTPUT * snapshot.output_count
    row_count = len(table.splits["train"])
    # A snapshot's rows are in the order of their hashes, so a prefix is a uniform sample.
    rows = np.arange(row_count if table.fold_count else min(row_count, MAX_CELL_COUNT // row_width))
    tree_features = TreeFeatures.fit(
        table.columns,
        table.splits["train"][rows],
        objective.build_targets(rows, objective.compute_label_weights(phase), phase),
        snapshot.get_examples("train").groups[rows],
        np.random.default_rng(settings.seed),
    )
    encoded = keras.Input(table.encoder.output.shape[1:])
    extractor = keras.Model(encoded, tree_features.build_features(encoded))
    features = {split: compute_outputs(extractor, table.splits[split]) for split in HELD_OUT_SPLITS}
    features["train"] = tree_features.train
    fit_count = len(settings.boosters) * len(snapshot.targets) * max(1, table.fold_count)
    fitter = _Fitter(
        table, snapshot, trainer, phase, features, (phase.time_limit or math.inf) / fit_count
    )
    return [fitter.fit_component(booster, tree_features) for booster in settings.boosters]


@dataclass(frozen=True)
class _Fitter:
    table: EncodedTable
    snapshot: TableSnapshot
    trainer: Trainer
    phase: Phase
    features: dict[str, np.ndarray]
    seconds_per_fit: float

    def fit_component(self, booster: Booster, tree_features: TreeFeatures) -> FittedBooster:
        name, start_time = f"{self.phase.name}-depth{booster.depth}", time.monotonic()
        folds, target_count = range(max(1, self.table.fold_count)), len(self.snapshot.targets)
        round_count = target_count * len(folds) * self.phase.epochs * ROUNDS_PER_EPOCH
        with track_progress(f"Trees of depth {booster.depth}", round_count) as advance:
            models_by_target = [
                [self._fit_fold(booster, target, fold, partial(advance, 1)) for fold in folds]
                for target in range(target_count)
            ]
        records = self._summarise_epochs(name, models_by_target[0], time.monotonic() - start_time)

        def build_logits(encoded: Any) -> Any:
            features = tree_features.build_features(encoded)
            forests = (_average_trees(models) for models in models_by_target)
            return concatenate_features([build_forest(features, trees) for trees in forests])

        splits = [*HELD_OUT_SPLITS, *["train"] * bool(self.table.fold_count)]
        logits = {
            split: np.hstack([self._predict_logits(models, split) for models in models_by_target])
            for split in splits
        }
        return Component(name, build_logits, logits), records

    def _fit_fold(
        self, booster: Booster, target_index: int, fold: int, on_round: Callable[[], None]
    ) -> BoostedTrees:
        """Stop early on `fold`, or on the validation split without cross-validation."""

        def select_rows(split: str, mask: np.ndarray | bool = True) -> LabelledRows:
            examples, features = self.snapshot.get_examples(split), self.features[split]
            is_labelled = examples.target_labels[: len(features), target_index] >= 0
            rows = np.flatnonzero(is_labelled & mask)
            return LabelledRows(features[rows], examples.truths[target_index][rows])

        if self.table.folds is None:
            train, held_out = select_rows("train"), select_rows("validation")
        else:
            is_held_out = self.table.folds == fold
            train, held_out = select_rows("train", ~is_held_out), select_rows("train", is_held_out)
        return fit_boosted_trees(
            self.trainer.objective.create_boosting_target(target_index, train.truth),
            train,
            held_out,
            booster,
            self.phase,
            seed=self.trainer.seed + fold,
            time_limit=self.seconds_per_fit,
            on_round=on_round,
        )

    def _predict_logits(self, models: list[BoostedTrees], split: str) -> np.ndarray:
        logits = np.stack([model.predict_logits(self.features[split]) for model in models])
        if split == "train":
            return logits[self.table.folds, np.arange(logits.shape[1])].astype(np.float32)
        return logits.mean(axis=0, dtype=np.float32)

    def _summarise_epochs(
        self, name: str, models: list[BoostedTrees], seconds: float
    ) -> list[dict[str, Any]]:
        """Return the folds' mean losses by epoch. A fold that has stopped keeps its last loss."""
        epoch_count = math.ceil(max(len(model.losses) for model in models) / ROUNDS_PER_EPOCH)
        return [
            {
                "phase": name,
                "loss": _get_mean_loss([each.losses for each in models], epoch),
                "accuracy": None,
                "val_loss": _get_mean_loss([each.held_out_losses for each in models], epoch),
                "val_accuracy": None,
                "learning_rate": self.phase.learning_rate,
                "seconds": seconds / epoch_count,
            }
            for epoch in range(1, epoch_count + 1)
        ]


def _get_mean_loss(curves: list[list[float]], epoch: int) -> float | None:
    losses = [curve[: epoch * ROUNDS_PER_EPOCH][-1] for curve in curves if curve]
    return float(np.mean(losses)) if losses else None


def _average_trees(models: list[BoostedTrees]) -> list[Tree]:
    return [
        tree._replace(leaf_values=tree.leaf_values / len(models))
        for model in models
        for tree in model.trees
    ]
