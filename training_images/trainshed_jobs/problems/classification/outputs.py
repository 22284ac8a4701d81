"""The output layers of a saved classifier."""

from typing import Any

from trainshed_jobs.problems.outputs import build_target_outputs
from trainshed_jobs.runtime.backend import keras


def build_outputs(logits: Any, target_slices: list[slice]) -> Any:
    """Return a softmax over `logits`, or a list with one per target if there are several."""
    return build_target_outputs(logits, target_slices, "probabilities", keras.layers.Softmax)
