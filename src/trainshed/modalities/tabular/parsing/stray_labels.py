"""Correct rare labels that are a misspelt class or a marker for a missing value."""

from collections.abc import Sequence

import numpy as np

from trainshed.common.finding_kinds.data import STRAY_LABEL
from trainshed.config.targets import TargetSettings
from trainshed.datasets.snapshots.summary import Note
from trainshed.datasets.targets import normalise_integer
from trainshed.modalities.tabular.parsing.text import MISSING_TOKENS

MISSING_GROUP_TOKENS = {"", "?", "-", "none", "nan", "null", "n/a", "unknown", "missing"}
MAX_STRAY_RATIO = 0.25
"""Relative to the usual spelling's count, or for a missing-value token to the mean class's."""


def is_group_name(value: str) -> bool:
    """Return False for a missing value, which would otherwise join unrelated examples."""
    return value not in MISSING_TOKENS and value.lower() not in MISSING_GROUP_TOKENS


def _merge_label_spellings(
    values: Sequence[str], confirmed: set[str], notes: list[Note]
) -> list[str]:
    """Replace a label such as `1.0` or `yes.` by `1` or `yes`, if that is a label too."""
    distinct = set(values) - {""}
    corrections = {
        value: plain
        for value in sorted(distinct - confirmed)
        if (plain := normalise_integer(value.removesuffix("."))) != value and plain in distinct
    }
    notes += [
        STRAY_LABEL.create_finding(f"The label {value!r} was read as {plain!r}.", value)
        for value, plain in corrections.items()
    ]
    return [corrections.get(value, value) for value in values]


def correct_stray_labels(
    values: Sequence[str], codes: np.ndarray, settings: TargetSettings, notes: list[Note]
) -> list[str]:
    """Return `values` with stray ones replaced. `codes` is each row's index into `values`."""
    confirmed = {value for members in (settings.regroup or {}).values() for value in members}
    values = _merge_label_spellings(values, confirmed, notes)
    counts = dict.fromkeys(values, 0)
    for value, count in zip(
        values, np.bincount(codes, minlength=len(values)).tolist(), strict=True
    ):
        counts[value] += count
    counts.pop("", None)
    usual_spellings = {value.casefold(): value for value in sorted(counts, key=counts.__getitem__)}
    class_sizes = [count for value, count in counts.items() if value not in MISSING_TOKENS]

    corrections = {}
    for value, count in counts.items():
        usual = usual_spellings[value.casefold()]
        if value in confirmed or not count:
            continue
        # Single letters that differ in case are distinct classes in character recognition.
        if len(value) > 1 and count < MAX_STRAY_RATIO * counts[usual]:
            corrections[value], outcome = usual, f"were read as {usual!r}"
        elif value in MISSING_TOKENS and len(class_sizes) > 1:
            if count >= MAX_STRAY_RATIO * np.mean(class_sizes):
                continue
            corrections[value], outcome = "", "were read as unlabelled"
        else:
            continue
        message = f"The {count:,} examples labelled {value!r} {outcome}."
        notes.append(STRAY_LABEL.create_finding(message, value))
    return [corrections.get(value, value) for value in values]
