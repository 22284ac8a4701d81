"""Traversal of a model's graph, including nested models, through Keras's public API."""

from collections.abc import Callable
from typing import Any

from trainshed_jobs.runtime.backend import keras


def run_flattened(model: keras.Model, inputs: Any, call_function: Callable[..., Any]) -> Any:
    """Run a Sequential or functional `model` on `inputs`, with its nested models inlined.

    `call_function(operation, *args, **kwargs)` replaces each call of a layer or operation, in
    topological order. Returns the outputs in the structure of the model's own.
    """

    def call_operation(operation: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(operation, keras.Model):
            return run_flattened(operation, args[0] if args else kwargs["inputs"], call_function)
        return call_function(operation, *args, **kwargs)

    if isinstance(model, keras.Sequential):
        for layer in model.layers:
            inputs = call_operation(layer, inputs)
        return inputs

    # `clone_model` cannot attach a graph to another one's tensors, so its calls are replayed.
    calls = []

    def record_call(operation: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = operation(*args, **kwargs)
        calls.append((operation, args, kwargs, outputs))
        return outputs

    clone = keras.models.clone_model(
        model, clone_function=lambda operation: operation, call_function=record_call
    )
    replacements: dict[int, Any] = {}

    def bind_tensors(recorded: Any, actual: Any) -> None:
        keys = map(id, keras.tree.flatten(recorded))
        replacements.update(zip(keys, keras.tree.flatten(actual), strict=True))

    def replace_tensors(recorded: Any) -> Any:
        return keras.tree.map_structure(lambda leaf: replacements.get(id(leaf), leaf), recorded)

    bind_tensors(clone.inputs, inputs)
    for operation, args, kwargs, outputs in calls:
        args, kwargs = replace_tensors((args, kwargs))
        bind_tensors(outputs, call_operation(operation, *args, **kwargs))
    return replace_tensors(clone.output)
