"""The output layers of a saved multi-label model."""

from functools import partial
from typing import Any

from trainshed_jobs.problems.outputs import build_target_outputs
from trainshed_jobs.runtime.backend import keras


def build_outputs(logits: Any, target_slices: list[slice]) -> Any:
    """Return each label's own probability."""
    return build_target_outputs(
        logits, target_slices, "probabilities", partial(keras.layers.Activation, "sigmoid")
    )
