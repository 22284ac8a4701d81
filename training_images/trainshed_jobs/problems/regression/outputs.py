"""The output layers of a saved regression model."""

from typing import Any

from trainshed_jobs.problems.outputs import build_target_outputs
from trainshed_jobs.runtime.backend import keras


def build_outputs(logits: Any, target_slices: list[slice]) -> Any:
    """Return each target's value, (n, 1)."""
    return build_target_outputs(logits, target_slices, "value", keras.layers.Identity)
