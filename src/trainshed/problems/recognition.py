"""Stop a run whose labels look like those of another problem type than the default."""

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.config.targets import TargetSettings
from trainshed.datasets.targets import EncodedTarget
from trainshed.problems.problem_type import PROBLEM_TYPES


def check_problem_type(
    target: EncodedTarget, target_settings: TargetSettings, settings: DataSettings
) -> None:
    """Raise `InputError`, unless the project sets `problem_type`."""
    if "problem_type" in settings.model_fields_set:
        return
    column, values = str(target_settings.column or target_settings.name), target.target.classes
    counts = np.bincount(target.labels[target.labels >= 0], minlength=len(values))
    for problem_type in PROBLEM_TYPES:
        if predicate := problem_type.recognise_labels(column, values, counts):
            raise InputError(
                f"In {settings.source}, {column!r} {predicate}. Set `problem_type: "
                f"{problem_type.name}` (or --problem-type {problem_type.name}), or `problem_type: "
                f"{settings.problem_type}` if each different label is a class."
            )
