"""Detection of the softmax or sigmoid that produces an output of a custom model."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.graph import run_flattened

PROBABILITY_ACTIVATIONS = ("softmax", "sigmoid")
PASS_THROUGH_OPERATIONS = ("Identity", "Flatten", "Reshape", "Cast", "Activation")


class OutputActivation(NamedTuple):
    operation: Any
    is_exclusive: bool
    """Whether only this output depends on the operation."""


def find_output_activations(
    model: keras.Model, order_outputs: Callable[[Any], list[Any]]
) -> list[OutputActivation | None]:
    """Return the activation of each output, in the order that `order_outputs` flattens them."""
    producers: dict[int, tuple[Any, list[Any]]] = {}
    use_counts: Counter[int] = Counter()
    traced = []  # keeps the tensors alive, so that their ids stay unique

    def record_call(operation: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = list(filter(keras.backend.is_keras_tensor, keras.tree.flatten((args, kwargs))))
        use_counts.update(map(id, [operation, *inputs]))
        traced.append(operation(*args, **kwargs))
        for tensor in keras.tree.flatten(traced[-1]):
            producers.setdefault(id(tensor), (operation, inputs))
        return traced[-1]

    def find_activation(tensor: Any, is_exclusive: bool) -> OutputActivation | None:
        if id(tensor) not in producers:  # the model's input
            return None
        operation, inputs = producers[id(tensor)]
        class_name = type(operation).__name__
        is_exclusive = is_exclusive and use_counts[id(tensor)] == use_counts[id(operation)] == 1
        activation = getattr(getattr(operation, "activation", None), "__name__", "linear")
        if activation in PROBABILITY_ACTIVATIONS or class_name.lower() in PROBABILITY_ACTIVATIONS:
            return OutputActivation(operation, is_exclusive)
        if class_name in PASS_THROUGH_OPERATIONS and activation == "linear":
            return find_activation(inputs[0], is_exclusive)
        return None

    outputs = order_outputs(run_flattened(model, model.inputs[0], record_call))
    use_counts.update(map(id, outputs))
    return [find_activation(output, True) for output in outputs]
