"""Inference on one batch of inputs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from trainshed.modalities.modality import InputBatch
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import TargetPredictions
from trainshed.problems.problem_type import PROBLEM_TYPES

PredictFunction = Callable[[np.ndarray], np.ndarray]


class ModelLoader(Protocol):
    """Injected by the job, because this package must not import Keras."""

    def __call__(self, file: Path, with_embeddings: bool = False, /) -> PredictFunction: ...


NON_FINITE_OUTPUT_ERROR = "the model output is NaN or infinite"


class PredictionBatch(NamedTuple):
    """Predictions for a batch. A failed input has an error message and NaN probabilities."""

    inputs: Sequence[str]
    errors: Sequence[str | None]
    targets: list[TargetPredictions]
    """One entry per model target."""
    is_readable: np.ndarray
    """Whether the model received each input, bool (input_count,)."""
    review: np.ndarray
    """Why a person should check each prediction, or "": object (input_count,)."""
    ids: Sequence[str] | None = None
    embeddings: np.ndarray = np.empty((0, 0))
    """Of the readable inputs, if the model was loaded `with_embeddings`."""

    @classmethod
    def from_inputs(cls, card: ModelCard, batch: InputBatch, predict: PredictFunction) -> Self:
        """Run `predict` on the readable inputs of `batch`. `review` is left empty."""
        inputs, errors, values, ids = batch
        is_readable, embeddings = (
            np.array([error is None for error in errors], bool),
            np.empty((0, 0)),
        )
        probabilities = np.full((len(inputs), card.output_count), np.nan, np.float32)
        if len(values):
            outputs, embeddings = np.split(predict(np.asarray(values)), [card.output_count], axis=1)
            probabilities[is_readable] = outputs
        is_finite = np.isfinite(probabilities.sum(axis=1)).tolist()
        errors = [
            None if ok else error or NON_FINITE_OUTPUT_ERROR
            for error, ok in zip(errors, is_finite, strict=True)
        ]
        parts = zip(card.targets, card.split_by_target(probabilities), strict=True)
        problem_type = PROBLEM_TYPES[card.problem_type]
        targets = [problem_type.apply_decision_rule(*part) for part in parts]
        review = np.full(len(inputs), "", object)
        return cls(inputs, errors, targets, is_readable, review, ids, embeddings)

    @property
    def is_valid(self) -> np.ndarray:
        return np.array([error is None for error in self.errors])
