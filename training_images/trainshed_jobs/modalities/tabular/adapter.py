"""The Keras side of the tabular modality."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.common.errors import TrainshedError
from trainshed.datasets.labels import SPLITS
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.problems.model_card import ModelCard
from trainshed.recipes.settings import Settings
from trainshed_jobs.modalities.adapter import (
    DEFAULT_SIGNATURE,
    CustomModelInputs,
    KerasModality,
    Signature,
)
from trainshed_jobs.modalities.tabular.calendar_features import select_calendar_features
from trainshed_jobs.modalities.tabular.encoding import build_default_encoder
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import compute_outputs, convert_to_model_input


class KerasTabularModality(KerasModality):
    def prepare_custom_model_inputs(
        self, snapshot: TableSnapshot, settings: Settings
    ) -> CustomModelInputs:
        rows = {split: snapshot.get_rows(split) for split in SPLITS}
        encoder = build_default_encoder(
            rows["train"], select_calendar_features(snapshot.columns, rows)
        )
        encoded = {split: compute_outputs(encoder, rows.pop(split)) for split in SPLITS}
        return CustomModelInputs({**encoded}, encoded["train"][:4], lambda x: x, encoder)

    def create_export_examples(self, examples: np.ndarray) -> np.ndarray:
        """Append a row of missing values and a row of unknown categories."""
        extra = examples[[0, 0]]
        for name in examples.dtype.names or ():
            is_numeric = extra[name].dtype.kind == "f"
            extra[name] = [np.nan, extra[name][1]] if is_numeric else ["", "\N{SNOWMAN}"]
        return np.concatenate([examples, extra])

    def create_signatures(
        self, model: keras.Model, card: ModelCard, examples: np.ndarray
    ) -> dict[str, Signature]:
        import tensorflow as tf

        specs = {
            name: tf.TensorSpec((None,), each.dtype, name) for name, each in model.input.items()
        }
        return {DEFAULT_SIGNATURE: Signature(specs, dict, convert_to_model_input(model, examples))}

    def export_onnx(self, function: Any, saved_model: Path, output: Path) -> None:
        """Convert the SavedModel: converting `function` drops the vocabularies of text columns."""
        options = ["--saved-model", str(saved_model.relative_to(output.parent))]
        options += ["--signature_def", self.onnx_signature]
        names = sorted(function.input_signature[0])
        # Without --rename-inputs, tf2onnx converts the names to lower case.
        options += ["--output", output.name, "--rename-inputs", ",".join(names)]
        command = [sys.executable, "-P", "-m", "tf2onnx.convert", *options]
        process = subprocess.run(command, cwd=output.parent, capture_output=True, text=True)
        if process.returncode:
            raise TrainshedError(f"tf2onnx could not convert the model:\n{process.stderr[-2000:]}")


TABULAR = KerasTabularModality()
