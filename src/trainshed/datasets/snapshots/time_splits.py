"""Apply a time column to a snapshot's splits, and report the result."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainshed.common.finding_kinds.time import (
    CHRONOLOGICAL_SPLIT,
    LATE_CLASS,
    OVERLAPPING_PERIODS,
    SINGLE_CLASS_TEST_PERIOD,
    WITHHELD_EXAMPLES,
)
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, VALIDATION
from trainshed.datasets.snapshots.summary import Note
from trainshed.datasets.splits.assignment import SplitRequest
from trainshed.datasets.splits.chronology import (
    ChronologicalSplits,
    has_time_dependence,
    merge_test_blocks,
    split_chronologically,
)
from trainshed.datasets.targets import EncodedTarget

MAX_OVERLAP_FRACTION = 0.5


class TimeSplits(NamedTuple):
    """Arrays of shape (example_count,)."""

    splits: np.ndarray
    """The splits to record in the ledger, including those of withheld examples."""
    withheld: np.ndarray
    groups: np.ndarray
    """The units, with the test split's merged into blocks of time if the classes depend on it."""
    notes: list[Note]


def apply_time_column(
    column: str,
    times: np.ndarray,
    request: SplitRequest,
    recorded_splits: np.ndarray,
    splits: np.ndarray,
    target: EncodedTarget,
    settings: DataSettings,
) -> TimeSplits:
    """Replace the generated `splits` by chronological ones. The source must give no test split.

    Arrays have shape (example_count,), and `request.rows` holds the units. Excluded examples and
    units with a given validation example keep their value in `splits`.
    """
    units, strata, given = request
    pool = (splits != UNASSIGNED) & ~np.isin(units, units[given == VALIDATION])
    generated_splits = [TEST] if VALIDATION in given else [VALIDATION, TEST]
    splits, withheld = splits.copy(), np.zeros(len(splits), bool)
    message = f"The splits are chronological by {column!r}: the newest examples are the test split."
    notes: list[Note] = [
        message if settings.time_column else CHRONOLOGICAL_SPLIT.create_finding(message, column)
    ]
    if pool.any():
        # A late class is moved to training, which would leak the future values of a trend.
        classes = 0 * strata if target.is_continuous else strata
        result = split_chronologically(
            times[pool], units[pool], classes[pool], recorded_splits[pool], generated_splits
        )
        splits[pool], withheld[pool] = result.splits, result.withheld
        pool_target = target.select_examples(np.flatnonzero(pool))
        notes += _generate_notes(column, times[pool], result, pool_target)
    if has_time_dependence(times, strata):
        units = merge_test_blocks(times, units, splits)
    return TimeSplits(splits, withheld, units, notes)


def _generate_notes(
    column: str, times: np.ndarray, result: ChronologicalSplits, target: EncodedTarget
) -> Iterator[Note]:
    classes, labels = target.target.classes, target.labels
    is_test = result.splits == TEST
    is_training = (result.splits == TRAIN) & ~result.withheld
    if undated_count := np.isnan(times).sum():
        yield f"Examples with no {column!r}, which count as the oldest: {undated_count:,}."
    if withheld_count := result.withheld.sum():
        yield WITHHELD_EXAMPLES.create_finding(
            f"Left out {withheld_count:,} examples in the validation or test period of {column!r}, "
            "because earlier runs assigned them to an earlier split.",
            column,
        )
    advanced_counts = np.bincount(labels[result.advanced], minlength=len(classes))
    training_counts = np.bincount(labels[is_training], minlength=len(classes))
    for label in (
        np.flatnonzero(2 * advanced_counts > training_counts) if not target.is_continuous else ()
    ):
        yield LATE_CLASS.create_finding(
            f"The class {classes[label]!r} occurs mostly after the training period of {column!r}. "
            f"Its next {advanced_counts[label]:,} examples are used for training, so its score "
            "may be optimistic.",
            classes[label],
        )
    if target.values is None and len(test_labels := np.unique(labels[is_test])) == 1:
        yield SINGLE_CLASS_TEST_PERIOD.create_finding(
            f"The newest examples by {column!r} all have the class {classes[test_labels[0]]!r}, so "
            "the test score does not measure the other classes.",
            column,
        )
    training_end = np.fmax.reduce(times[is_training & ~result.advanced], initial=-np.inf)
    overlap_count = np.count_nonzero(times[is_test] < training_end)
    if overlap_count > MAX_OVERLAP_FRACTION * is_test.sum():
        message = (
            f"Groups stay within one split, so {overlap_count / is_test.sum():.0%} of the test "
            f"examples are inside the training period of {column!r}."
        )
        if has_time_dependence(times, labels):
            yield OVERLAPPING_PERIODS.create_finding(
                f"{message} The class frequencies vary with time, so the score on later data may "
                "be lower.",
                column,
            )
        else:
            yield message
