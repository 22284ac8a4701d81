"""Validation of a custom model, and conversion of its outputs to logits."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainshed.common.errors import InputError
from trainshed_jobs.modalities.tabular.encoding import concatenate_features
from trainshed_jobs.recipes.custom_model.output_activations import (
    OutputActivation,
    find_output_activations,
)
from trainshed_jobs.runtime.backend import keras, ops
from trainshed_jobs.runtime.inference import iterate_layers
from trainshed_jobs.training.saving import clone_with_weights

MIN_PROBABILITY = 1e-12
ANSI_STYLE_PATTERN = r"\x1b\[\d+m"


class UserModel:
    """A validated model that maps (n, *input_shape) to float32 logits (n, output_count)."""

    def __init__(self, model: Any, name: str, sample: np.ndarray, targets: dict[str, int]) -> None:
        """`sample` is float32 (n, *input_shape); `targets` maps each name to its class count."""
        self._name, self._targets, self.model = name, targets, model
        if not isinstance(model, keras.Sequential | keras.Function):
            raise InputError(
                f"{name} must return a Sequential or functional Keras model, "
                f"but returned {type(model).__name__}."
            )
        self._check_input(sample.shape[1:])
        self._check_outputs()
        self._check_portable()
        if not model.trainable_weights:
            raise InputError(f"{name} has no trainable weights, so it cannot be trained.")
        if compiled := [part for part in (model, *model.layers) if getattr(part, "compiled", 0)]:
            for part in compiled:
                part.compiled = False
            self.model = clone_with_weights(model)  # drops the optimizer
        values = map(ops.convert_to_numpy, self._order_outputs(self._run_inference(sample)))
        activations = find_output_activations(self.model, self._order_outputs)
        self._is_probability = list(map(_prepare_output, values, activations))

    def __call__(self, x: Any, **options: bool) -> Any:
        parts = []
        outputs = self._order_outputs(self.model(x, **options))
        for output, is_probability, count in zip(
            outputs, self._is_probability, self._targets.values(), strict=True
        ):
            part = ops.cast(output, "float32")
            if part.shape[-1] < count:  # the score of the second of two classes
                part = ops.concatenate([1 - part if is_probability else part * 0, part], axis=1)
            parts.append(ops.log(ops.maximum(part, MIN_PROBABILITY)) if is_probability else part)
        return keras.layers.Identity(name="logits", dtype="float32")(concatenate_features(parts))

    def _run_inference(self, sample: np.ndarray) -> Any:
        try:
            return self.model(sample, training=False)
        except Exception as error:  # Keras and its backends share no narrower base class
            advice = "".join(
                f"RandomCrop crops only in training, so add CenterCrop({layer.height}, "
                f"{layer.width}) after it. "
                for layer in iterate_layers(self.model)
                if isinstance(layer, keras.layers.RandomCrop)
            )
            raise InputError(
                f"{self._name} fails with training=False on inputs of shape {sample.shape[1:]}. "
                f"{advice}Keras reports: {re.sub(ANSI_STYLE_PATTERN, '', str(error))}"
            ) from None

    def _get_outputs(self) -> list[Any]:
        sequential = isinstance(self.model, keras.Sequential)
        return self._order_outputs(self.model.outputs if sequential else self.model.output)

    def _order_outputs(self, outputs: Any) -> list[Any]:
        if isinstance(outputs, dict) and set(outputs) == set(self._targets):
            return [outputs[name] for name in self._targets]
        if isinstance(outputs, dict) and len(outputs) > 1:
            raise InputError(
                f"{self._name} has the outputs {', '.join(outputs)}, but the targets are "
                f"{', '.join(self._targets)}."
            )
        return keras.tree.flatten(outputs)

    def _check_input(self, shape: tuple[int, ...]) -> None:
        expected = f"one input of shape {shape}"
        try:
            if not self.model.built:
                self.model.build((None, *shape))
            shapes = [tuple(tensor.shape[1:]) for tensor in self.model.inputs]
        except (ValueError, AttributeError) as error:
            raise InputError(f"{self._name} can't take {expected}: {error}") from None
        has_same_rank = len(shapes) == 1 and len(shapes[0]) == len(shape)
        if not has_same_rank or any(
            a not in (None, b) for a, b in zip(shapes[0], shape, strict=True)
        ):
            raise InputError(
                f"{self._name} takes {' and '.join(map(str, shapes))}, but the data gives "
                f"{expected}. "
                "Start it with keras.Input(shape)."
            )

    def _check_outputs(self) -> None:
        shapes = [tuple(output.shape[1:]) for output in self._get_outputs()]
        class_counts = list(self._targets.values())
        if len(shapes) != len(class_counts) or not all(
            shape == (count,) or (shape, count) == ((1,), 2)
            for shape, count in zip(shapes, class_counts, strict=True)
        ):
            expected = " and ".join(
                f"({count},) for {name}" for name, count in self._targets.items()
            )
            raise InputError(
                f"{self._name} gives {' and '.join(map(str, shapes))} for each example, but the "
                f"data needs {expected}: a value for each class."
            )

    def _check_portable(self) -> None:
        """A saved model must load without the user's code, which may be absent or edited."""
        try:
            objects = set(_find_custom_objects(keras.saving.serialize_keras_object(self.model)))
        except (NotImplementedError, TypeError) as error:
            raise InputError(f"{self._name} can't be saved: {error}") from None
        if objects:
            raise InputError(
                f"{self._name} holds {', '.join(sorted(objects))}, so plain Keras could not load "
                "it. Build it from Keras's own layers and keras.ops."
            )


def _find_custom_objects(config: Any) -> Iterator[str]:
    """Yield a description of each object in `config` that is not built into Keras."""
    if isinstance(config, dict):
        class_name, inner_config = config.get("class_name"), config.get("config")
        activation = config.get("activation")
        if isinstance(activation, dict) and "value" in activation:  # Keras drops its class
            class_name = "__lambda__"
        if class_name in ("Lambda", "__lambda__"):
            yield "a Lambda layer" if class_name == "Lambda" else "a lambda"
            return
        if class_name and str(config.get("module", "keras")).partition(".")[0] != "keras":
            yield inner_config if isinstance(inner_config, str) else class_name
        config = [value for key, value in config.items() if key != "compile_config"]
    for child in config if isinstance(config, list | tuple) else ():
        yield from _find_custom_objects(child)


def _prepare_output(values: np.ndarray, activation: OutputActivation | None) -> bool:
    """Return whether the output holds probabilities, after removing a removable activation.

    Training on the logits avoids the zero gradient of a saturated activation.
    """
    if activation and activation.is_exclusive and hasattr(activation.operation, "activation"):
        activation.operation.activation = keras.activations.linear
        return False
    values = values.astype(np.float32)
    is_distribution = (
        values.shape[1] > 1 and values.min() >= 0 and np.allclose(values.sum(1), 1, atol=0.02)
    )
    return bool(activation or is_distribution)
