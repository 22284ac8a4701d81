"""Prediction targets of a project."""

from collections import Counter
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, StringConstraints

from trainshed.config.base import ConfigSection

DEFAULT_TARGET_NAME = "label"
MAX_TARGETS = 16

NonEmptyText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), Field(coerce_numbers_to_str=True)
]


def _validate_disjoint_groups(groups: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    group_counts = Counter(label for labels in groups.values() for label in set(labels))
    for label, count in group_counts.items():
        if count > 1:
            raise ValueError(f"the label {label!r} is in {count} groups; keep it in one")
    return groups


Regrouping = Annotated[
    dict[NonEmptyText, Annotated[tuple[NonEmptyText, ...], Field(min_length=1)]],
    Field(min_length=1),
    AfterValidator(_validate_disjoint_groups),
]


class TargetSettings(ConfigSection):
    name: NonEmptyText | None = None
    """Name in metrics, reports and predictions. Defaults to the column name."""
    column: NonEmptyText | None = None
    """Table or manifest column with the labels. Defaults to the source's label."""
    regroup: Regrouping | None = None
    """Maps each new class to the labels that it merges. Other labels are unchanged."""
    weight: PositiveFloat = 1.0
    """Weight of this target's loss in training."""
