"""Read cells that hold several labels."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.targets import TargetSettings
from trainshed.datasets.label_sets import SEPARATOR, encode_label_sets
from trainshed.datasets.labels import MISSING_TOKENS, UNASSIGNED, Target, get_natural_sort_key
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.datasets.targets import EncodedTarget, map_values_to_classes

DECIMAL_COMMA_PATTERN = re.compile(r"-?[0-9]+(,[0-9]+)?")
MAX_LABELS, MAX_INDICATORS = 1_000, 10**9
NO_LABEL_STRATUM = "(no label)"
LIST_PATTERN = re.compile(r"\[(.*)\]|\{(.*)\}")
"""A list as Python, JSON or Postgres writes it."""


def encode_target(
    target_settings: TargetSettings, values: Sequence[str], value_indices: np.ndarray
) -> EncodedTarget:
    """An example without labels is `EMPTY_SET`; "" and `MISSING_TOKENS` are unlabelled."""
    is_missing = np.array([not value or value in MISSING_TOKENS for value in values], bool)
    cells = ["" if value in MISSING_TOKENS else value for value in values]
    separator = _detect_separator(cells)
    label_sets = [_split_cell(cell, separator) for cell in cells]
    renamed = map_values_to_classes(
        target_settings, {name for names in label_sets for name in names}
    )
    labels = tuple(sorted(set(renamed.values()), key=get_natural_sort_key))
    if not labels:
        raise InputError(
            f"No example has a label in {target_settings.column or target_settings.name!r}."
        )
    if len(labels) > MAX_LABELS or len(labels) * len(value_indices) > MAX_INDICATORS:
        raise InputError(
            f"{target_settings.column or target_settings.name!r} has {len(labels):,} labels "
            f"({format_truncated_list(labels)}) for {len(value_indices):,} examples. The limits "
            f"are {MAX_LABELS:,} labels, and {MAX_INDICATORS:,} for the product. "
            "Remove or `regroup` rare labels."
        )
    indicators = encode_label_sets(
        [[renamed[name] for name in names] for names in label_sets], labels
    )
    truth = np.where(is_missing[:, None], np.int8(UNASSIGNED), indicators)[value_indices]
    strata = np.where(is_missing[value_indices], UNASSIGNED, _get_strata(truth)).astype(np.int32)
    target = Target(str(target_settings.name), (*labels, NO_LABEL_STRATUM), labels)
    return EncodedTarget(target, strata, truth)


def _get_strata(truth: np.ndarray) -> np.ndarray:
    """Map indicators (n, label_count) to each example's rarest label, or `label_count` for none."""
    is_present = truth > 0
    strata = np.full(len(truth), truth.shape[1])
    for label in np.argsort(-is_present.sum(axis=0), kind="stable"):
        strata[is_present[:, label]] = label
    return strata


def recognise_labels(column: str, values: Sequence[str], counts: np.ndarray) -> str | None:
    """A separator other than `SEPARATOR` also occurs in names, such as "Salem, OR"."""
    if all(DECIMAL_COMMA_PATTERN.fullmatch(value) for value in values):
        return None
    separator = _detect_separator(values)
    parts = {value: _split_cell(value, separator) for value in values}
    positions = defaultdict(set)
    for names in parts.values():
        for index, name in enumerate(names):
            positions[name].add(index if len(names) > 1 else None)
    for value, names in parts.items():
        is_explicit = separator == SEPARATOR or LIST_PATTERN.fullmatch(value)
        if len(names) > 1 and (is_explicit or any(len(positions[name]) > 1 for name in names)):
            return f"has cells with several labels, such as {value!r}"
    return None


def _detect_separator(cells: Sequence[str]) -> str:
    """Return the first separator that occurs, or a space if it joins labels that occur alone."""
    for separator in (SEPARATOR, ";", ","):
        if any(separator in cell for cell in cells):
            return separator
    single = set(cells)
    has_joined_labels = any(
        len(words := set(cell.split())) > 1 and words <= single for cell in single
    )
    return " " if has_joined_labels else SEPARATOR


def _split_cell(cell: str, separator: str) -> list[str]:
    if match := LIST_PATTERN.fullmatch(cell):
        names = (part.strip(" '\"") for part in (match[1] or match[2] or "").split(separator))
    else:
        names = (part.strip() for part in cell.split(separator))
    return [name for name in names if name]
