"""Fits a trained model's `InputReference` and stores it in the model's file."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainshed.datasets.snapshots.snapshot import InputArray, Snapshot
from trainshed.monitoring.reference import get_reference_class
from trainshed.problems.model_card import ModelCard
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.embedding import append_embedding_output
from trainshed_jobs.runtime.inference import predict_batches


class CachedTrunk(NamedTuple):
    """The layers above a frozen trunk and their cached inputs, which save the trunk's pass."""

    top: keras.Model
    activations: Mapping[str, InputArray]
    """By split."""


def write_input_reference(
    model_file: Path,
    model: keras.Model,
    card: ModelCard,
    snapshot: Snapshot,
    trunk: CachedTrunk | None,
) -> None:
    get_embedder: Callable[[], keras.Model] = cache(
        lambda: append_embedding_output(trunk.top if trunk else model)
    )

    def compute_embeddings(split: str, rows: np.ndarray) -> np.ndarray:
        source = trunk.activations[split] if trunk else snapshot.get_model_inputs(card, split)
        return np.vstack([outputs[-1] for outputs in predict_batches(get_embedder(), source, rows)])

    get_reference_class(card).fit(snapshot, card, compute_embeddings).write_to_archive(model_file)
