"""Detect columns that carry most of a model's score, as one that leaks the label does."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from trainshed.datasets.labels import UNASSIGNED
from trainshed.datasets.quick_model import QuickModel, bin_categories, bin_numbers
from trainshed.datasets.schema import Column
from trainshed.datasets.targets import EncodedTarget
from trainshed.modalities.tabular.identity import count_distinct
from trainshed.modalities.tabular.values import Categorical, Features, get_missing_mask

SAMPLE_SIZE, MIN_CHANCE_ERRORS = 5_000, 10
MAX_LEAKAGE_ERROR_RATIO = 0.03
"""Relative to the number of errors of the random baseline."""
MIN_SKILL, MIN_SKILL_FRACTION = 0.5, 0.8
"""What a suspect column must reach alone: absolutely, and relative to all columns together."""
MIN_ERROR_RATIO, MIN_ERROR_INCREASE = 2, 0.05
"""How much the error must grow without it."""


class Leak(NamedTuple):
    column: Column
    score_with: float
    score_without: float
    """Both are the balanced accuracy of a `QuickModel`."""


def find_leaks(
    features: Features, target: EncodedTarget, groups: np.ndarray, rows: np.ndarray
) -> Iterator[Leak]:
    """Yield each column that alone determines the label, or that predicts it and is irreplaceable.

    `rows` must index distinct rows in pseudo-random order, such as the order of their hashes.
    """
    rows = rows[target.labels[rows] != UNASSIGNED][:SAMPLE_SIZE]
    labels, groups = target.labels[rows], groups[rows]
    if len(rows) - np.bincount(labels).max(initial=0) < MIN_CHANCE_ERRORS:
        return
    bins = {
        column: bin_categories(values.codes[rows])
        if isinstance(values, Categorical)
        else bin_numbers(values[rows])
        for column, values in features.items()
    }
    model = QuickModel(bins, labels, groups)
    # An entity's constant attributes always agree with its label, so take one row of each.
    first_rows = np.sort(np.unique(groups, return_index=True)[1])
    deterministic = _find_deterministic_columns(features, labels[first_rows], rows[first_rows])
    skills = {column: model.get_skill(score) for column, score in model.column_scores.items()}
    if len(features) == 1 or not (deterministic or max(skills.values()) >= MIN_SKILL):
        return

    score = model.compute_score()
    min_skill = max(MIN_SKILL, MIN_SKILL_FRACTION * model.get_skill(score))
    suspects = [column for column in features if skills[column] >= min_skill]
    # Columns that are filled in after the outcome replace each other, so remove them together.
    missing = {column: get_missing_mask(features[column])[rows].astype(int) for column in suspects}
    filled_later = [
        column
        for column, missing_score in QuickModel(missing, labels, groups).column_scores.items()
        if model.get_skill(missing_score) >= min_skill
    ]
    best = sorted(suspects, key=skills.__getitem__, reverse=True)[:1]
    compute_score = cache(model.compute_score)  # most columns share one exclusion
    for column in dict.fromkeys([*deterministic, *filled_later, *best]):
        score_without = compute_score(frozenset([column, *deterministic, *filled_later]))
        error, error_without = 1 - score, 1 - score_without
        if column in deterministic or error_without >= max(
            MIN_ERROR_RATIO * error, error + MIN_ERROR_INCREASE
        ):
            yield Leak(column, max(score, model.column_scores[column]), score_without)


def _find_deterministic_columns(
    features: Features, labels: np.ndarray, rows: np.ndarray
) -> list[Column]:
    """Return the columns in whose sort order adjacent rows nearly always share a label."""
    counts = np.bincount(labels)
    # Even a perfect predictor has class_count - 1 label changes.
    unavoidable = np.count_nonzero(counts) - 1
    chance_errors = len(rows) - np.square(counts).sum() / max(1, len(rows)) - unavoidable
    if chance_errors < MIN_CHANCE_ERRORS:
        return []

    def count_errors(values: np.ndarray | Categorical) -> int:
        column = (
            values.codes[rows] if isinstance(values, Categorical) else values[rows].view(np.int32)
        )
        order = np.argsort(
            column if isinstance(values, Categorical) else values[rows], kind="stable"
        )
        changes = np.diff(labels[order]) != 0
        if count_distinct(column) < len(rows) / 4:  # categorical, so the order is arbitrary
            return int(np.sum(changes & (np.diff(column[order]) == 0)))
        return int(changes.sum() - unavoidable)

    return [
        column
        for column in features
        if count_errors(features[column]) <= MAX_LEAKAGE_ERROR_RATIO * chance_errors
    ]
