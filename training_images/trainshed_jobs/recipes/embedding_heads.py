"""What the recipes that train on cached embeddings share."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from trainshed.datasets.labels import SPLITS
from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.problems.predictions import HELD_OUT_SPLITS
from trainshed.problems.problem_type import get_problem_type
from trainshed.problems.scores import Scores
from trainshed.recipes import embeddings
from trainshed.recipes.embeddings import POOLED, Tap
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.problems.classification.objective import compute_mean_recall
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import compute_outputs
from trainshed_jobs.training.reference import CachedTrunk
from trainshed_jobs.training.saving import Calibration
from trainshed_jobs.training.trainer import Trainer

STATISTICS_SAMPLE_SIZE = 4096
MAX_ERROR_RATE_TO_SKIP = 0.01

InputsBySplit = dict[str, InputArray]
LogitsBySplit = dict[str, np.ndarray]


@dataclass(frozen=True)
class Head:
    """A linear classifier of centred and scaled embeddings."""

    mean: np.ndarray
    spread: float
    outputs: int
    statistics_as_weights: bool
    """Constants become part of a compiled step, which new data would then invalidate."""

    @classmethod
    def from_embeddings(cls, pooled: InputArray, output_count: int, gpu_count: int) -> Self:
        sample = pooled[:: 1 + len(pooled) // STATISTICS_SAMPLE_SIZE]
        spread = float(np.sqrt(sample.var(axis=0).mean())) or 1.0
        return cls(sample.mean(axis=0), spread, output_count, gpu_count > 0)

    def __call__(self, x: Any) -> Any:
        x = self.standardise(x)
        options = {"kernel_initializer": "zeros", "name": "logits", "dtype": "float32"}
        return keras.layers.Dense(self.outputs, **options)(x)

    def standardise(self, x: Any) -> Any:
        if self.statistics_as_weights:
            return standardise_channels(
                x, self.mean, np.full_like(self.mean, self.spread**2), "standardise"
            )
        scale, offset = 1 / self.spread, (-self.mean / self.spread).tolist()
        return keras.layers.Rescaling(scale, offset, name="standardise", dtype="float32")(x)


def standardise_channels(x: Any, mean: np.ndarray, variance: np.ndarray, name: str) -> Any:
    layer = keras.layers.BatchNormalization(
        epsilon=0, center=False, scale=False, trainable=False, name=name, dtype="float32"
    )
    x = layer(x)
    layer.set_weights([mean, variance])
    return x


@dataclass(frozen=True)
class HeadTraining:
    """The arguments of a recipe's `fit`."""

    store: Store
    snapshot: ImageSnapshot
    settings: Settings
    trainer: Trainer

    def load_embeddings(self, tap: Tap) -> InputsBySplit:
        return {
            split: embeddings.open_cache(
                self.store, self.snapshot.project, self.settings, tap, split
            ).get_rows(self.snapshot.get_examples(split).ids)
            for split in SPLITS
        }

    def compute_logits(self, model: keras.Model, sources: InputsBySplit) -> LogitsBySplit:
        return {split: compute_outputs(model, sources[split]) for split in HELD_OUT_SPLITS}

    def calibrate_logits(self, logits: LogitsBySplit, trunk: CachedTrunk | None) -> Calibration:
        return replace(Calibration.fit(logits, self.snapshot, self.settings), trunk=trunk)

    def fit_linear_head(self) -> tuple[Head, CachedTrunk, LogitsBySplit]:
        """Train the first phase. The trunk's `top` maps pooled embeddings to logits."""
        pooled = self.load_embeddings(POOLED)
        head = Head.from_embeddings(pooled["train"], self.snapshot.output_count, self.settings.gpus)
        vector = keras.Input(pooled["train"].shape[1:])
        probe = keras.Model(vector, head(vector))
        self.trainer.fit(probe, self.settings.phases[0], pooled["train"], pooled["validation"])
        return head, CachedTrunk(probe, pooled), self.compute_logits(probe, pooled)

    def score_validation(self, model: Calibration) -> Scores:
        problem_type = get_problem_type(self.settings.metric)
        examples = self.snapshot.get_examples("validation")
        outputs = model.card.split_by_target(model.probabilities["validation"])[0]
        predictions = problem_type.build_predictions(
            self.snapshot.targets[0],
            model.card.targets[0],
            examples.ids,
            examples.truths[0],
            outputs,
        )
        return problem_type.compute_scores(predictions)


def is_nearly_perfect(head: Calibration, snapshot: ImageSnapshot) -> bool:
    """Two errors are added, so that a small validation split cannot pass by chance."""
    if not head.card.decision_weights:  # recall is defined only for one class per example
        return False
    labels = snapshot.get_examples("validation").labels
    is_correct = head.card.predict_classes(head.probabilities["validation"]) == labels
    return 1 - compute_mean_recall(is_correct, labels) + 2 / len(labels) <= MAX_ERROR_RATE_TO_SKIP
