"""Stratified assignment of new units (examples linked as duplicates or by a group) to splits.

Uses Sainte-Laguë apportionment: a unit of size s goes to the split that minimises (count + s/2) /
fraction. Counts include the examples that already have a split, so new examples correct any
imbalance caused by deletions.
"""

from collections import Counter, defaultdict

import numpy as np

from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, VALIDATION

HOLDOUT_FRACTION = 0.15
LARGE_DATASET_SIZE, MARGINAL_VALIDATION_FRACTION = 10_000, 0.05
"""Beyond this many examples, an additional example helps training more than validation."""
MAX_GREEDY_UNITS, COMMON_CLASS_UNITS = 20_000, 100
"""Only the largest units are assigned greedily, which is too slow for many repeated rows."""


def get_split_fractions(example_count: int, generated_splits: list[int]) -> dict[int, float]:
    """Return the target fraction of training and of each split in `generated_splits`."""
    excess_fraction = max(0, example_count - LARGE_DATASET_SIZE) / max(1, example_count)
    holdout = {
        TEST: HOLDOUT_FRACTION,
        VALIDATION: HOLDOUT_FRACTION
        - excess_fraction * (HOLDOUT_FRACTION - MARGINAL_VALIDATION_FRACTION),
    }
    holdout = {split: fraction for split, fraction in holdout.items() if split in generated_splits}
    return {TRAIN: 1 - sum(holdout.values()), **holdout}


def stratify_splits(
    units: np.ndarray, labels: np.ndarray, splits: np.ndarray, generated_splits: list[int]
) -> np.ndarray:
    """Return a copy of `splits` with every NONE replaced by a split.

    `units`, `labels` and `splits` are int arrays of shape (n,), ordered by content hash.
    """
    splits, fractions = splits.copy(), get_split_fractions(len(units), generated_splits)
    class_count = labels.max(initial=0) + 1
    counts = np.zeros((class_count, 3), int)
    np.add.at(counts, (labels[splits != UNASSIGNED], splits[splits != UNASSIGNED]), 1)
    # A class with fewer units than there are splits goes entirely to training.
    pairs, first_indices = np.unique(units * class_count + labels, return_index=True)
    scarce = np.bincount(pairs % class_count, minlength=class_count) < len(fractions)
    unassigned_counts = np.bincount(
        labels[first_indices][splits[first_indices] == UNASSIGNED], minlength=class_count
    )

    is_singleton = np.bincount(units)[units] == 1
    bulk = _select_bulk_examples(
        units, labels, (splits == UNASSIGNED) & ~is_singleton, unassigned_counts
    )
    if len(bulk):
        _, starts, inverse = np.unique(units[bulk], return_index=True, return_inverse=True)
        order = np.lexsort((np.bincount(inverse), labels[bulk[starts]]))
        splits[bulk] = _apportion_splits(len(order), np.zeros(3, int), fractions)[
            np.argsort(order)
        ][inverse]
        np.add.at(counts, (labels[bulk], splits[bulk]), 1)
        unassigned_counts = np.bincount(
            labels[first_indices][splits[first_indices] == UNASSIGNED], minlength=class_count
        )

    members = defaultdict(list)
    for example in np.flatnonzero((splits == UNASSIGNED) & ~is_singleton).tolist():
        members[units[example]].append(example)
    for examples in sorted(members.values(), key=len, reverse=True):
        sizes = Counter(labels[examples].tolist())
        splits[examples] = split = _choose_split(
            sizes, counts, unassigned_counts, scarce, fractions
        )
        counts[list(sizes), split] += list(sizes.values())
        unassigned_counts[list(sizes)] -= 1

    singletons = np.flatnonzero(splits == UNASSIGNED)
    singletons = singletons[np.argsort(labels[singletons], kind="stable")]
    for label, rows in enumerate(np.split(singletons, np.cumsum(unassigned_counts)[:-1])):
        splits[rows] = (
            TRAIN if scarce[label] else _apportion_splits(len(rows), counts[label], fractions)
        )
    return splits


def _select_bulk_examples(
    units: np.ndarray, labels: np.ndarray, is_grouped: np.ndarray, unassigned_counts: np.ndarray
) -> np.ndarray:
    """Return the examples in small units of common classes, which are apportioned in bulk."""
    sizes = np.bincount(units[is_grouped], minlength=units.max(initial=0) + 1)
    sizes[np.argsort(-sizes, kind="stable")[:MAX_GREEDY_UNITS]] = 0
    sizes[units[is_grouped & (unassigned_counts[labels] < COMMON_CLASS_UNITS)]] = 0
    return np.flatnonzero(is_grouped & (sizes[units] > 0))


def _choose_split(
    sizes: Counter[int],
    counts: np.ndarray,
    unassigned_counts: np.ndarray,
    scarce: np.ndarray,
    fractions: dict[int, float],
) -> int:
    """Choose the split of a unit with `sizes` examples per class, filling empty splits first."""
    for label in sorted(sizes, key=lambda label: (unassigned_counts[label], label)):
        empty = [split for split in fractions if counts[label, split] == 0]
        if scarce[label]:
            return TRAIN
        if len(empty) >= unassigned_counts[label]:
            return empty[0]

    def fill_ratio(split: int) -> float:
        return (
            sum(
                size
                * (counts[label, split] + size / 2)
                / (counts[label].sum() + unassigned_counts[label]) ** 2
                for label, size in sorted(sizes.items())
            )
            / fractions[split]
        )

    return min(fractions, key=fill_ratio)


def _apportion_splits(
    example_count: int, counts: np.ndarray, fractions: dict[int, float]
) -> np.ndarray:
    """Return splits for `example_count` singletons of one class, filling empty splits first."""
    cumulative_counts = counts[list(fractions), None] + np.arange(example_count)
    fill_ratio = np.where(
        cumulative_counts == 0,
        0,
        (cumulative_counts + 0.5) / np.array(list(fractions.values()))[:, None],
    )
    order = np.argsort(fill_ratio, axis=None, kind="stable")[:example_count]
    return np.array(list(fractions))[order // max(1, example_count)]
