"""A SavedModel whose signatures preprocess their inputs and apply the decision rules."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainshed.problems.model_card import MODEL_CARD_FILENAME, ModelCard
from trainshed_jobs.export.outputs import NamedTensors, build_named_outputs
from trainshed_jobs.modalities.adapter import Signature
from trainshed_jobs.runtime.backend import keras


class ServingFunctions(NamedTuple):
    by_signature: dict[str, Any]
    """Each is a `tf.function` from a dict of named inputs to a dict of named outputs."""
    output_names: list[list[str]]
    """By target, starting with the name of the model's own output."""

    def concatenate_outputs(self, outputs: dict[str, Any]) -> np.ndarray:
        """Return the model's own outputs as the Keras model gives them, (n, output_count)."""
        return np.column_stack([outputs[names[0]] for names in self.output_names])


def build_serving_functions(
    model: keras.Model, card: ModelCard, signatures: dict[str, Signature]
) -> ServingFunctions:
    input_names = {name for signature in signatures.values() for name in signature.feed}

    def serve_request(signature: Signature, inputs: NamedTensors) -> NamedTensors:
        outputs = keras.tree.flatten(model(signature.preprocess(inputs), training=False))
        parts = build_named_outputs(card, outputs, input_names)
        output_names[:] = map(list, parts)
        return {name: tensor for part in parts for name, tensor in part.items()}

    output_names: list[list[str]] = []
    functions = {
        name: tf.function(partial(serve_request, signature), [signature.specs], autograph=False)
        for name, signature in signatures.items()
    }
    next(iter(functions.values())).get_concrete_function()  # tracing sets `output_names`
    return ServingFunctions(functions, output_names)


def write_saved_model(
    model: keras.Model, card: ModelCard, functions: ServingFunctions, directory: Path
) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    for name, function in functions.by_signature.items():
        # tf2onnx cannot find the lookup tables of a nested `tf.function`.
        archive.add_endpoint(name, function.python_function, function.input_signature)
    classes = {
        f"{rule.name}.classes" if index else "classes": rule.classes
        for index, rule in enumerate(card.targets)
    }
    get_metadata = tf.function(lambda: {key: tf.constant(value) for key, value in classes.items()})
    get_metadata.get_concrete_function()
    archive.add_endpoint("metadata", get_metadata)
    archive.write_out(str(directory), verbose=False)
    # TensorFlow reserves this directory for files that the graph does not read.
    (directory / "assets.extra").mkdir()
    (directory / "assets.extra" / MODEL_CARD_FILENAME).write_bytes(card.model_dump_json().encode())


def run_saved_model(
    directory: Path, signatures: dict[str, Signature]
) -> dict[str, dict[str, tf.Tensor]]:
    """Return each signature's outputs for its `feed`."""
    model = tf.saved_model.load(str(directory))
    return {
        name: model.signatures[name](**tf.nest.map_structure(tf.constant, signature.feed))
        for name, signature in signatures.items()
    }
