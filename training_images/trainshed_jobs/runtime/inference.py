"""Batched inference."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.modalities.tabular.input_names import get_model_input_names
from trainshed.problems.model_card import ModelCard
from trainshed_jobs.runtime.backend import GPUS, keras
from trainshed_jobs.runtime.training_flags import clear_training_flags
from trainshed_jobs.runtime.xla import wrap_with_xla_fallback

# A CPU is fastest while a layer's output fits its cache; a GPU needs large batches.
VALUES_PER_BATCH, MAX_IMAGE_BATCH_SIZE = (2**26, 1024) if GPUS else (2**21, 64)
MAX_ROW_BATCH_SIZE = 2048


def convert_to_model_input(model: keras.Model, batch: Any) -> Any:
    """Map the fields of a structured array to the model's named inputs; return others as is."""
    if not (fields := isinstance(batch, np.ndarray) and batch.dtype.names):
        return batch
    field_by_input = dict(zip(get_model_input_names(fields), fields, strict=True))
    return {name: np.ascontiguousarray(batch[field_by_input[name]]) for name in model.input}


def iterate_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yield the layers of `model`, descending into nested models."""
    for layer in model.layers:
        yield from iterate_layers(layer) if isinstance(layer, keras.Model) else [layer]


def select_batch_size(model: keras.Model, example_count: int) -> int:
    """Return a power of two that suits the model's largest activation and its weight count."""
    shapes = [
        output.shape
        for layer in iterate_layers(model)
        for output in keras.tree.flatten(layer.output)
    ]
    max_activation_size = max(math.prod(side or 1 for side in shape[1:]) for shape in shapes)
    takes_rows = all(len(tensor.shape) <= 2 for tensor in model.inputs)
    max_batch_size = MAX_ROW_BATCH_SIZE if takes_rows else MAX_IMAGE_BATCH_SIZE
    # Each call reorders the weights. A larger batch amortises that, unless it is mostly padding.
    amortising_size = min(model.count_params() / 2 / max_activation_size, example_count / 8)
    return min(
        max_batch_size,
        2 ** int(math.log2(max(4, VALUES_PER_BATCH / max_activation_size, amortising_size))),
    )


def predict_batches(
    model: keras.Model, source: InputArray, rows: np.ndarray
) -> Iterator[list[np.ndarray]]:
    """Yield the outputs for `source[rows]` in order: per batch, an array for each model output.

    `rows` is int (n,). The last batch is padded, so that only one shape is compiled.
    """
    batch_size = select_batch_size(model, len(rows))
    predict = wrap_with_xla_fallback(model, lambda: model.predict_on_batch)
    for start in range(0, len(rows), batch_size):
        count = min(batch_size, len(rows) - start)
        batch = source[rows[start + np.arange(batch_size).clip(max=count - 1)]]
        outputs = predict(convert_to_model_input(model, batch))
        yield [output[:count] for output in keras.tree.flatten(outputs)]


def compute_outputs(
    model: keras.Model, source: InputArray, rows: np.ndarray | None = None
) -> np.ndarray:
    """Return the concatenated outputs for `source[rows]` (default: all), float32 (n, width)."""
    rows = np.arange(len(source)) if rows is None else rows
    results = np.empty((len(rows), sum(output.shape[1] for output in model.outputs)), np.float32)
    offset = 0
    for outputs in predict_batches(model, source, rows):
        results[offset : offset + len(outputs[0])] = np.concatenate(outputs, axis=1)
        offset += len(outputs[0])
    return results


class Predictor:
    """A saved model and its card, loaded for inference."""

    def __init__(self, model_file: Path) -> None:
        self.card = ModelCard.from_archive(model_file)
        # A stored file is immutable, so its training flags are cleared in a copy.
        with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
            copy = Path(shutil.copyfile(model_file, Path(directory, "model.keras")))
            clear_training_flags(copy)
            self.model = keras.saving.load_model(copy, compile=False)

    def predict_probabilities(self, inputs: InputArray) -> np.ndarray:
        """Map n images or structured rows to probabilities, float32 (n, output_count)."""
        return compute_outputs(self.model, inputs)
