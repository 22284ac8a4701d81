"""Chronological splits: the newest examples are the test split, and age towards training.

A unit (examples linked as duplicates or by a group) has the time of its oldest example, which does
not change when it grows. A unit without a time is older than all others.
"""

from typing import NamedTuple

import numpy as np

from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED
from trainshed.datasets.splits.components import find_components
from trainshed.datasets.splits.stratification import get_split_fractions

MIN_SIZE_RATIO, MAX_SIZE_RATIO = 0.5, 2.25
"""Equal times stay in one split if its size is then within these multiples of the target."""
MIN_TRAINING_FRACTION = 0.25
"""Of each class, so that a model can learn a class that first occurs in the held-out period."""
TEST_BLOCK_COUNT = 20
MIN_DEPENDENCE_Z_SCORE, MIN_DEPENDENCE_EFFECT = 4.0, 0.01


class ChronologicalSplits(NamedTuple):
    """Arrays of shape (example_count,)."""

    splits: np.ndarray
    withheld: np.ndarray
    """Bool mask of the examples whose split, fixed by the ledger, is earlier than their period."""
    advanced: np.ndarray
    """Bool mask of the examples that are in training early, for `MIN_TRAINING_FRACTION`."""


def split_chronologically(
    times: np.ndarray,
    units: np.ndarray,
    strata: np.ndarray,
    recorded_splits: np.ndarray,
    generated_splits: list[int],
) -> ChronologicalSplits:
    """Assign splits by time. Every array has shape (example_count,), and `times` may hold NaN."""
    units = np.unique(units, return_inverse=True)[1]
    sizes = np.bincount(units)
    unit_times, limits = np.full(len(sizes), np.inf), np.full(len(sizes), TEST, np.int8)
    np.fmin.at(unit_times, units, times)
    unit_times[np.isinf(unit_times)] = -np.inf
    np.minimum.at(limits, units, np.where(recorded_splits == UNASSIGNED, TEST, recorded_splits))

    # Among equal times, new units precede recorded test units, so that those stay in test.
    is_recorded_test = np.bincount(units, recorded_splits == TEST) > 0
    order = np.lexsort((is_recorded_test, limits, unit_times))
    periods, end = np.full(len(sizes), TRAIN, np.int8), len(order)
    fractions = get_split_fractions(len(units), generated_splits)
    for split in sorted(generated_splits, reverse=True):
        older = order[:end]
        start = _find_period_start(
            unit_times[older], sizes[older], limits[older] >= split, fractions[split] * len(units)
        )
        periods[order[start:end]], end = split, start

    advanced = np.zeros(len(sizes), bool)
    ranks = np.argsort(order)[units]
    required_counts = np.ceil(MIN_TRAINING_FRACTION * np.bincount(strata)).astype(int)
    training_counts = np.bincount(strata, periods[units] == TRAIN)
    for stratum in np.flatnonzero(training_counts < required_counts):
        advanced[order[np.sort(ranks[strata == stratum])[: required_counts[stratum]]]] = True
    advanced &= periods != TRAIN
    periods[advanced] = TRAIN
    return ChronologicalSplits(
        np.minimum(periods, limits)[units], (limits < periods)[units], advanced[units]
    )


def merge_test_blocks(times: np.ndarray, units: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Return group ids in which each block of consecutive test units is one group.

    Errors on neighbouring examples are correlated, so an interval that treats them as independent
    is too narrow. Equal times share a block, unless there are too few distinct times.
    """
    test = np.flatnonzero(splits == TEST)
    test = test[np.argsort(times[test], kind="stable")]
    test_units, first_indices = np.unique(units[test], return_index=True)
    unit_times = times[test][first_indices]
    if len(np.unique(unit_times)) < TEST_BLOCK_COUNT / 2:
        return units
    blocks = np.searchsorted(np.sort(unit_times), unit_times) * TEST_BLOCK_COUNT // len(unit_times)
    first_block_node = units.max() + 1
    edges = np.column_stack([test_units, first_block_node + blocks])
    return find_components(first_block_node + TEST_BLOCK_COUNT, edges)[units].astype(units.dtype)


def has_time_dependence(times: np.ndarray, strata: np.ndarray) -> bool:
    """Return whether the class frequencies differ between periods, by a chi-squared test."""
    is_dated = ~np.isnan(times)
    times, strata = times[is_dated], np.unique(strata[is_dated], return_inverse=True)[1]
    blocks = np.searchsorted(np.sort(times), times) * 5 * TEST_BLOCK_COUNT // len(times)
    blocks = np.unique(blocks, return_inverse=True)[1]
    counts = np.zeros((blocks.max() + 1, strata.max() + 1))
    np.add.at(counts, (blocks, strata), 1)
    expected = np.outer(counts.sum(1), counts.sum(0)) / len(times)
    degrees_of_freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    excess = (np.square(counts - expected) / expected).sum() - degrees_of_freedom
    return bool(
        excess > MIN_DEPENDENCE_Z_SCORE * np.sqrt(2 * degrees_of_freedom)
        and excess > MIN_DEPENDENCE_EFFECT * len(times)
    )


def _find_period_start(
    times: np.ndarray, sizes: np.ndarray, is_eligible: np.ndarray, target_size: float
) -> int:
    """Return the index in sorted `times` at which a final period of `target_size` examples starts.

    The period starts with an eligible unit, and leaves at least one unit before it.
    """
    starts = np.flatnonzero(is_eligible[1:]) + 1
    if not len(starts):
        return len(times)
    size_ratios = np.cumsum(sizes[::-1])[::-1][starts] / target_size
    keeps_equal_times = (
        (times[starts] != times[starts - 1])
        & (size_ratios >= MIN_SIZE_RATIO)
        & (size_ratios <= MAX_SIZE_RATIO)
    )
    if keeps_equal_times.any():
        starts, size_ratios = starts[keeps_equal_times], size_ratios[keeps_equal_times]
    return int(starts[np.argmin(np.abs(size_ratios - 1))])
