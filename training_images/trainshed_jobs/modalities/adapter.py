"""The Keras side of a modality."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.modalities.registry import MODALITIES
from trainshed.problems.model_card import ModelCard
from trainshed.recipes.settings import Settings
from trainshed_jobs.runtime.backend import keras

DEFAULT_SIGNATURE = "serving_default"


class CustomModelInputs(NamedTuple):
    """How a user-defined model receives this modality."""

    splits: dict[str, InputArray]
    """The arrays to train on, by split."""
    sample: np.ndarray
    """A few training examples, exactly as the user's model receives them."""
    preprocess: Callable[[Any], Any]
    """Maps a tensor of `splits` to the input of the user's model."""
    encoder: keras.Model | None = None
    """Maps raw inputs to `splits`, if they differ. It becomes part of the saved model."""


class Signature(NamedTuple):
    """One way to call an exported model."""

    specs: dict[str, Any]
    """A `tf.TensorSpec` for each named input."""
    preprocess: Callable[[dict[str, Any]], Any]
    """Maps the named input tensors to the Keras model's input."""
    feed: dict[str, np.ndarray]
    """The export examples as named inputs."""


class KerasModality(ABC):
    onnx_signature = DEFAULT_SIGNATURE

    @abstractmethod
    def prepare_custom_model_inputs(
        self, snapshot: Any, settings: Settings
    ) -> CustomModelInputs: ...

    @abstractmethod
    def create_export_examples(self, examples: np.ndarray) -> np.ndarray:
        """Return the inputs on which exported models are compared with the original."""

    @abstractmethod
    def create_signatures(
        self, model: keras.Model, card: ModelCard, examples: np.ndarray
    ) -> dict[str, Signature]:
        """Return the SavedModel's signatures by name, including `DEFAULT_SIGNATURE`."""

    @abstractmethod
    def export_onnx(self, function: Any, saved_model: Path, output: Path) -> None:
        """Write the `tf.function` of `onnx_signature`, also at `saved_model`, to `output`."""


def get_keras_modality(name: str) -> KerasModality:
    return resolve_name(MODALITIES[name].keras_adapter)
