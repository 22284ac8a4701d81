"""An image model's embedding: the input of its last layer with a kernel, before centring."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.graph import run_flattened
from trainshed_jobs.runtime.inference import iterate_layers

EMBEDDING_LAYER_NAME = "image_embedding"
"""In a model with several heads, the layer whose input is the embedding."""
STANDARDISING_LAYERS = (
    keras.layers.BatchNormalization,
    keras.layers.Normalization,
    keras.layers.Rescaling,
)


def append_embedding_output(model: keras.Model) -> keras.Model:
    """Return a model that shares `model`'s layers and has a further, last output (n, width)."""
    head = _find_head(model)
    operations: dict[int, Any] = {}
    if head in model.layers and not isinstance(model, keras.Sequential):
        outputs, embedding = model.outputs, head.input
    else:  # a nested model's tensors are not part of the outer graph
        outputs, embedding = _trace_input(model, head, operations)
    embedding = keras.ops.cast(keras.tree.flatten(embedding)[0], "float32")
    if position_axes := tuple(range(1, len(embedding.shape) - 1)):
        embedding = keras.ops.mean(embedding, axis=position_axes)
    with _use_unique_names(operations.values()):
        return keras.Model(model.inputs[0], [*keras.tree.flatten(outputs), embedding])


@contextmanager
def _use_unique_names(operations: Iterable[Any]) -> Iterator[None]:
    """Names may repeat between nested models, which Keras rejects when it builds a flat one."""
    names = [(operation, operation.name) for operation in operations]
    for index, (operation, name) in enumerate(names):
        operation.name = f"{name}.{index}"
    try:
        yield
    finally:
        for operation, name in names:
            operation.name = name


def _find_head(model: keras.Model) -> keras.Layer:
    """Return the last layer with a kernel, or the standardisation just before it.

    Centring removes the direction that known images share, which foreign images lack.
    """
    layers = [x for x in iterate_layers(model) if not isinstance(x, keras.layers.Dropout)]
    if named_layers := [x for x in layers if x.name == EMBEDDING_LAYER_NAME]:
        return named_layers[0]
    index = max((i for i, x in enumerate(layers) if hasattr(x, "kernel")), default=len(layers) - 1)
    is_standardised = index > 0 and isinstance(layers[index - 1], STANDARDISING_LAYERS)
    return layers[index - is_standardised]


def _trace_input(
    model: keras.Model, layer: keras.Layer, operations: dict[int, Any]
) -> tuple[Any, Any]:
    """Return the model's outputs and the input of `layer` in one graph, and fill `operations`."""
    inputs = []

    def call_operation(operation: Any, *args: Any, **kwargs: Any) -> Any:
        operations[id(operation)] = operation
        if operation is layer:
            inputs.append((args, kwargs))
        return operation(*args, **kwargs)

    return run_flattened(model, model.inputs[0], call_operation), inputs[0]
