"""The jobs that run in a pod, and `load` for inference. Only this package imports Keras."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainshed_jobs.api.classifier import Classifier


def load(model: str | os.PathLike[str], version: int | None = None) -> "Classifier":
    """Load a project's `version` (default: the champion), or an export or a model file."""
    from trainshed_jobs.api.classifier import Classifier

    return Classifier.load(model, version)
