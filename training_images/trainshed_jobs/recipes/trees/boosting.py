"""Gradient boosting of symmetric trees with CatBoost (Prokhorenkova and others, arXiv 1706.09516).

Only this module uses CatBoost. Its trees are copied out, so a saved model does not need it.
"""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import catboost
import numpy as np

from trainshed.common.concurrency import get_cpu_count
from trainshed.recipes.booster import ROUNDS_PER_EPOCH, Booster
from trainshed.recipes.phase import Phase
from trainshed_jobs.problems.objective import BoostingTarget
from trainshed_jobs.recipes.trees.forest import Tree

FEATURES_PER_SPLIT = 30
"""About this many features, drawn at random, compete for each level of a tree."""
MIN_FEATURE_FRACTION = 0.1


class LabelledRows(NamedTuple):
    features: np.ndarray
    truth: np.ndarray


@dataclass(frozen=True)
class BoostedTrees:
    trees: list[Tree]
    """Their sum is the logits. They end with the round that has the lowest held-out loss."""
    predict_logits: Callable[[np.ndarray], np.ndarray]
    """Maps features (n, feature_count) to logits (n, output_count)."""
    losses: list[float]
    """The training loss after each round."""
    held_out_losses: list[float]


def fit_boosted_trees(
    target: BoostingTarget,
    train: LabelledRows,
    held_out: LabelledRows,
    booster: Booster,
    phase: Phase,
    *,
    seed: int,
    time_limit: float,
    on_round: Callable[[], None],
) -> BoostedTrees:
    """Boost until `phase` ends, `held_out` stops improving or `time_limit` seconds have passed."""
    intercept = Tree([], [], target.bias[None].astype(np.float32))
    if np.all(train.truth == train.truth[:1]) or not _has_varying_column(train.features):
        return BoostedTrees([intercept], lambda rows: np.tile(target.bias, (len(rows), 1)), [], [])

    def create_pool(rows: LabelledRows) -> catboost.Pool | None:
        is_usable = target.find_usable(rows.truth)
        if not is_usable.any():
            return None
        baseline = np.tile(target.initial_scores, (is_usable.sum(), 1))
        labels = target.encode_truth(rows.truth[is_usable])
        return catboost.Pool(
            rows.features[is_usable], labels, baseline=baseline if baseline.any() else None
        )

    feature_fraction = FEATURES_PER_SPLIT / train.features.shape[1]
    model = catboost.CatBoost(
        {
            "loss_function": target.loss,
            **booster.model_dump(),
            "iterations": phase.epochs * ROUNDS_PER_EPOCH,
            "learning_rate": phase.learning_rate,
            "rsm": float(np.clip(feature_fraction, MIN_FEATURE_FRACTION, 1)),
            "boost_from_average": False,
            "boosting_type": "Plain",
            "leaf_estimation_iterations": 1,
            "random_seed": seed,
            "thread_count": get_cpu_count(),
            "logging_level": "Silent",
            "allow_writing_files": False,
        }
    )
    model.fit(
        create_pool(train),
        eval_set=create_pool(held_out),
        early_stopping_rounds=phase.early_stopping and phase.early_stopping * ROUNDS_PER_EPOCH,
        callbacks=[_RoundCallback(time.monotonic() + time_limit, on_round)],
    )

    def predict_logits(features: np.ndarray) -> np.ndarray:
        scores = model.predict(features, "RawFormulaVal", thread_count=get_cpu_count())
        return scores.reshape(len(features), -1) @ target.projection + target.bias

    curves = {split: next(iter(losses.values())) for split, losses in model.evals_result_.items()}
    return BoostedTrees(
        [intercept, *_extract_trees(model, target.projection)],
        predict_logits,
        curves["learn"],
        curves.get("validation", []),
    )


@dataclass(frozen=True)
class _RoundCallback:
    deadline: float
    on_round: Callable[[], None]

    def after_iteration(self, info: Any) -> bool:
        """CatBoost continues while this returns True."""
        self.on_round()
        return time.monotonic() < self.deadline


def _has_varying_column(features: np.ndarray) -> bool:
    """CatBoost raises an error if every feature is constant."""
    is_missing = np.isnan(features)
    return bool(np.any((features != features[:1]) & ~(is_missing & is_missing[:1])))


def _extract_trees(model: catboost.CatBoost, projection: np.ndarray) -> list[Tree]:
    with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
        file = Path(directory, "model.json")
        model.save_model(str(file), format="json")
        document = json.loads(file.read_text())
    return [
        Tree(
            [split["float_feature_index"] for split in tree["splits"] or ()],
            [split["border"] for split in tree["splits"] or ()],
            (np.reshape(tree["leaf_values"], (-1, len(projection))) @ projection).astype(
                np.float32
            ),
        )
        for tree in document["oblivious_trees"]
    ]
