"""Symbolic tracing of the layers of a model that may contain nested models."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.graph import run_flattened


class LayerCall(NamedTuple):
    layer: keras.Layer
    input: Any
    output: Any


def qualify_layer_names(model: keras.Model, prefix: str = "") -> None:
    """Prefix nested layers' names with their path: a flattened graph needs unique names."""
    for operation in model.layers if isinstance(model, keras.Sequential) else model.operations:
        operation.name = prefix + operation.name
        if isinstance(operation, keras.Model):
            qualify_layer_names(operation, f"{operation.name}.")


def trace_layers(model: keras.Model, overrides: Mapping[str, Any]) -> dict[str, LayerCall]:
    """Return each layer's first call by name, in order, in a flat graph from the model's input.

    `overrides` maps a layer's name to the tensor that replaces its output.
    """
    input_layer = model.layers[0]
    pixels = overrides.get(input_layer.name, model.input)
    calls = {input_layer.name: LayerCall(input_layer, pixels, pixels)}

    def call_operation(operation: Any, *args: Any, **kwargs: Any) -> Any:
        name = operation.name
        if "training" in inspect.signature(operation.call).parameters:
            kwargs["training"] = False  # Keras's random layers default to training mode
        outputs = overrides[name] if name in overrides else operation(*args, **kwargs)
        if isinstance(operation, keras.Layer):
            first_tensors = (keras.tree.flatten(x)[0] for x in ((args, kwargs), outputs))
            calls.setdefault(name, LayerCall(operation, *first_tensors))
        return outputs

    run_flattened(model, pixels, call_operation)
    return calls
