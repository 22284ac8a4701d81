"""The interface through which an existing Keras model receives a modality's raw inputs."""

from abc import ABC, abstractmethod
from typing import Any

from trainshed.config.importing import ImportSettings
from trainshed.datasets.schema import InputSchema
from trainshed_jobs.runtime.backend import keras


class ModelImporter(ABC):
    """Each modality's package has one, as `importer.IMPORTER`."""

    @abstractmethod
    def get_input_schema(
        self, model: keras.Model, snapshot: Any, settings: ImportSettings
    ) -> InputSchema:
        """Return the raw inputs that `model` needs; raise `InputError` if the data lacks them."""

    @abstractmethod
    def connect_inputs(
        self, model: keras.Model, schema: InputSchema, settings: ImportSettings
    ) -> dict[str | None, keras.Model]:
        """Return models from raw inputs to `model`'s outputs, one per possible `scaling`."""


def format_input_shapes(model: keras.Model) -> str:
    return " and ".join(str(tuple(tensor.shape[1:])) for tensor in model.inputs)
