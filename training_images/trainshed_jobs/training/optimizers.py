"""The optimizers by name, and the learning rate's schedule."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from trainshed.recipes.phase import Phase
from trainshed_jobs.runtime.backend import get_replicas, keras, ops, select_fast_policy

WARMUP_FRACTION = 0.1
# Step t has the weight t ** AVERAGING_POWER in the average, which favours the last tenth of a run.
AVERAGING_POWER = 8


def compute_learning_rates(progress: np.ndarray, epoch: int, phase: Phase) -> np.ndarray:
    """Return a rate for each entry of `progress`, which goes from 0 to 1 over the phase."""
    schedule, progress = phase.rate_schedule, progress.clip(0, 1)
    match schedule.name:
        case "triangle":
            fraction = np.minimum(
                progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION)
            )
        case "cosine":
            fraction = (1 + np.cos(np.pi * progress)) / 2
        case "constant" | "exponential":
            every = schedule.every or 1
            after = every if schedule.after is None else schedule.after
            decay_count = max(0, math.ceil((epoch - after) / every))
            fraction = np.full(len(progress), (schedule.factor or 1) ** decay_count)
    return (phase.learning_rate * fraction).astype(np.float32)


def build_optimizer(phase: Phase) -> "ExtendedOptimizer":
    optimizer_classes: dict[str, tuple[type, dict[str, Any]]] = {
        "muon": (Muon, {"beta_2": 0.99}),
        "adamw": (keras.optimizers.AdamW, {"weight_decay": phase.weight_decay, "beta_2": 0.99}),
        "adam": (keras.optimizers.Adam, {}),
        "rmsprop": (keras.optimizers.RMSprop, {}),
        "sgd": (keras.optimizers.SGD, {"momentum": 0.9, "nesterov": True}),
    }
    optimizer_class, defaults = optimizer_classes[phase.optimizer]
    optimizer = type(optimizer_class.__name__, (ExtendedOptimizer, optimizer_class), {})(
        layer_decay=phase.layer_decay,
        weight_averaging=phase.weight_averaging,
        **defaults | phase.optimizer_options,
    )
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer


class ExtendedOptimizer(keras.optimizers.Optimizer):
    """Mixin that adds layer-wise learning rate decay and weight averaging to an optimizer.

    The average is the polynomial-decay one of Shamir and Zhang (arXiv 1212.1824), which does not
    depend on the length of the run.
    """

    def __init__(self, *, layer_decay: float, weight_averaging: bool, **options: Any) -> None:
        super().__init__(**options)
        self._layer_decay, self._weight_averaging = layer_decay, weight_averaging

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self._get_index = _index_variables(variables)
        # A model lists its variables from its input to its output.
        self._rate_factors = tuple(np.geomspace(self._layer_decay, 1, len(variables)).tolist())
        averaged = variables if self._weight_averaging else []
        self._averages = [self.add_variable_from_reference(each, "average") for each in averaged]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_index(variable)
        super().update_step(gradient, variable, learning_rate * self._rate_factors[index])
        if self._weight_averaging:
            step = ops.cast(self.iterations, "float32")
            fraction = (AVERAGING_POWER + 1) / (AVERAGING_POWER + 1 + step)
            average = self._averages[index]
            self.assign_add(average, ops.subtract(variable, average) * fraction)

    @contextmanager
    def use_averaged_weights(self, variables: list[Any]) -> Iterator[None]:
        """Inside, `variables` hold their averages. Has no effect without `weight_averaging`."""
        self._swap_with_averages(variables)
        yield
        self._swap_with_averages(variables)

    def _swap_with_averages(self, variables: list[Any]) -> None:
        for variable, average in zip(variables, self._averages, strict=self._weight_averaging):
            value = ops.copy(variable)
            variable.assign(average.value)
            average.assign(value)


def _index_variables(variables: list[Any]) -> Callable[[Any], int]:
    """Map the object that Keras passes to `update_step` to its index in `variables`."""
    indices = {
        id(replica): index
        for index, variable in enumerate(variables)
        for replica in get_replicas(variable)
    }
    return lambda replica: indices[id(replica)]


class Muon(keras.optimizers.Adam):
    """Hidden kernels step along their orthogonalised momentum; all other weights take Adam's step.

    The form is that of Keller Jordan's cifar10-airbench: a kernel keeps its norm, so the
    learning rate is the step's size relative to that norm. Keras's Muon excludes convolutions.
    """

    MOMENTUM = 0.8
    ADAM_RATE_FACTOR = 0.25

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        *hidden, _ = [index for index, each in enumerate(variables) if len(each.shape) > 1] or [0]
        # A zero-initialised kernel has no norm to preserve.
        self._hidden_indices = tuple(index for index in hidden if variables[index].numpy().any())
        self._get_index = _index_variables(variables)
        self._kernel_momentums = [
            self.add_variable_from_reference(variables[index], "momentum")
            for index in self._hidden_indices
        ]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_index(variable)
        if index not in self._hidden_indices:
            super().update_step(gradient, variable, learning_rate * self.ADAM_RATE_FACTOR)
            return
        stored = self._kernel_momentums[self._hidden_indices.index(index)]
        momentum = stored * self.MOMENTUM + gradient
        self.assign(stored, momentum)
        direction = orthogonalise(gradient + self.MOMENTUM * momentum)
        norm = _compute_norm(variable)
        updated = variable - direction * (learning_rate * norm / _compute_norm(direction))
        self.assign(variable, updated * (norm / _compute_norm(updated)))


def orthogonalise(kernel: Any, iteration_count: int = 3) -> Any:
    """Move the singular values of the inputs-by-outputs matrix towards one (Newton-Schulz)."""
    output_count = kernel.shape[-1]
    x = ops.reshape(kernel / _compute_norm(kernel), (-1, output_count))
    x = ops.cast(x, keras.DTypePolicy(select_fast_policy()).compute_dtype)
    is_wide = math.prod(kernel.shape[:-1]) < output_count
    x = ops.transpose(x) if is_wide else x
    for _ in range(iteration_count):
        gram = ops.matmul(ops.transpose(x), x)
        identity = ops.eye(gram.shape[0], dtype=x.dtype)
        x = ops.matmul(x, 3.4445 * identity - 4.775 * gram + 2.0315 * ops.matmul(gram, gram))
    return ops.reshape(ops.cast(ops.transpose(x) if is_wide else x, "float32"), kernel.shape)


def _compute_norm(x: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(x))) + 1e-12
