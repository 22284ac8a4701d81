"""Encode a source's labels as class indices for each target."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.data import UNLISTED_CLASS
from trainshed.config.targets import TargetSettings
from trainshed.datasets.io.files import normalize_unicode
from trainshed.datasets.label_sets import format_label_sets
from trainshed.datasets.labels import UNASSIGNED, Target, get_natural_sort_key
from trainshed.datasets.snapshots.summary import format_truncated_list

INTEGER_PATTERN = re.compile(r"(-?[0-9]+)(?:[.,](?:0{1,2}|0{4,}))?")
"""An integer written as a float, such as 7.0. Exactly three zeros may be a thousands group."""


class EncodedTarget(NamedTuple):
    target: Target
    labels: np.ndarray
    """Int32, shape (examples,): indices into `target.classes`, or `UNASSIGNED`."""
    values: np.ndarray | None = None
    """Shape (examples, outputs), if the target has `outputs`: float64 with NaN for a missing label,
    or int8 indicators with `UNASSIGNED`.
    """

    @property
    def truth(self) -> np.ndarray:
        """What a model is trained to predict: the `labels` argument of a problem type."""
        return self.labels.astype(np.int64) if self.values is None else self.values

    @property
    def is_continuous(self) -> bool:
        return self.values is not None and self.values.dtype.kind == "f"

    def get_exact_labels(self) -> np.ndarray:
        """Return each example's label as text or a number, (examples,). Unlike a stratum, it does
        not depend on the other examples.
        """
        if self.values is None:
            return np.array([*self.target.classes, ""])[self.labels]
        if self.is_continuous:
            return self.values[:, 0]
        return format_label_sets(self.values, self.target.outputs)

    def compute_label_codes(self) -> np.ndarray:
        """Return int (examples,), equal for examples with equal labels."""
        if self.values is None:
            return self.labels
        return np.unique(self.get_exact_labels(), return_inverse=True)[1]

    def list_indicators(self) -> list[tuple[str, np.ndarray]]:
        """Return each label of a multi-label target with its 0/1 column, most frequent first."""
        if self.values is None or self.is_continuous:
            return []
        order = np.argsort(-(self.values > 0).sum(axis=0), kind="stable")
        return [(self.target.outputs[index], self.values[:, index]) for index in order]

    def select_examples(self, example_indices: np.ndarray) -> "EncodedTarget":
        """Select `example_indices`, dropping the classes that have no example left."""
        labels = self.labels[example_indices]
        present = np.flatnonzero(np.bincount(labels[labels != UNASSIGNED]))
        new_labels = np.full(len(self.target.classes) + 1, UNASSIGNED, np.int32)
        new_labels[present] = np.arange(len(present))
        classes = tuple(self.target.classes[index] for index in present.tolist())
        values = None if self.values is None else self.values[example_indices]
        return EncodedTarget(self.target._replace(classes=classes), new_labels[labels], values)


def encode_target(
    target_settings: TargetSettings, values: Sequence[str], value_indices: np.ndarray
) -> EncodedTarget:
    """Encode examples given as `value_indices`, shape (n,), into `values`; "" is unlabelled."""
    assert target_settings.name
    class_by_value = map_values_to_classes(target_settings, set(values) - {""})
    classes = tuple(sorted(set(class_by_value.values()), key=get_natural_sort_key))
    class_indices = {name: index for index, name in enumerate(classes)}
    value_labels = np.array(
        [class_indices[class_by_value[value]] if value else UNASSIGNED for value in values],
        np.int32,
    )
    return EncodedTarget(Target(target_settings.name, classes), value_labels[value_indices])


def get_regrouping_findings(
    target_settings: Sequence[TargetSettings], targets: Sequence[Target]
) -> list[Finding]:
    return [
        UNLISTED_CLASS.create_finding(
            f"The label {name!r} is in no group of {target.name}, so it is a separate class.", name
        )
        for settings, target in zip(target_settings, targets, strict=True)
        if settings.regroup
        for name in target.output_names
        if name not in map(normalize_unicode, settings.regroup)
    ]


def normalise_integer(text: str) -> str:
    return match[1] if (match := INTEGER_PATTERN.fullmatch(text)) else text


def map_values_to_classes(target_settings: TargetSettings, values: set[str]) -> dict[str, str]:
    groups = {
        normalize_unicode(value): normalize_unicode(name)
        for name, members in (target_settings.regroup or {}).items()
        for value in members
    }
    by_integer = {normalise_integer(value): name for value, name in groups.items()}
    class_by_value = {
        value: groups.get(value) or by_integer.get(normalise_integer(value)) for value in values
    }
    unlisted = [
        value for value, name in class_by_value.items() if not name and value not in groups.values()
    ]
    present = set(map(normalise_integer, values))
    absent = [value for value in groups if normalise_integer(value) not in present]
    if absent and unlisted:  # probably a misspelt label
        raise InputError(
            f"`regroup` lists {format_truncated_list([*map(repr, absent)])}, which no example has, "
            "and leaves out "
            f"{format_truncated_list([*map(repr, sorted(unlisted, key=get_natural_sort_key))])}. "
            "Fix the spelling, or put "
            "every label in a group."
        )
    return {value: name or value for value, name in class_by_value.items()}
