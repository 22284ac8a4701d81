"""Repair recorded splits when a group is declared after its members were assigned."""

import numpy as np

from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, VALIDATION
from trainshed.datasets.snapshots.summary import Note
from trainshed.datasets.splits.assignment import SplitRequest
from trainshed.datasets.splits.components import find_components

MIN_HOLDOUT_FRACTION = 0.05
"""If less of the data remains in validation or test, the splits are assigned again."""
REASSIGNED_NOTE = "The splits were assigned again, as the earlier ones were biased."


def merge_group_splits(
    request: SplitRequest,
    recorded_splits: np.ndarray,
    duplicate_pairs: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, list[Note]]:
    """Return `recorded_splits` with each group in its split nearest to training, and notes.

    The arguments are those of `assign_splits`. A holdout split that the source defines is never
    changed. Reassignment is safe because the gate excludes what the champion has trained on.
    """
    is_recorded = recorded_splits != UNASSIGNED
    groups = groups[is_recorded[groups[:, 0]]]
    if not len(groups):
        return recorded_splits, []
    units = find_units(
        len(recorded_splits), duplicate_pairs[is_recorded[duplicate_pairs].all(1)], groups
    )
    is_fixed = find_fixed_rows(request, recorded_splits)
    is_movable = (
        is_recorded & np.isin(units, units[groups[:, 0]]) & ~np.isin(units, units[is_fixed])
    )
    lowest_splits = np.full(len(units), TEST, np.int8)
    np.minimum.at(lowest_splits, units[is_movable], recorded_splits[is_movable])
    merged = np.where(is_movable, lowest_splits[units], recorded_splits)

    before, after = recorded_splits[request.rows], merged[request.rows]
    min_count = MIN_HOLDOUT_FRACTION * np.sum(before != UNASSIGNED)
    for split in (VALIDATION, TEST):
        if np.sum(after == split) < min(min_count, np.sum(before == split)):
            return np.where(is_fixed, recorded_splits, np.int8(UNASSIGNED)), [REASSIGNED_NOTE]
    moved_count = np.sum(before != after)
    note = f"{moved_count:,} examples moved to their group's split nearest to training."
    return merged, [note] if moved_count else []


def find_units(row_count: int, duplicate_pairs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each ledger row's connected component under duplicate and group links."""
    _, first_indices, inverse = np.unique(groups[:, 1], return_index=True, return_inverse=True)
    group_pairs = np.column_stack([groups[:, 0], groups[first_indices[inverse], 0]])
    return find_components(row_count, np.concatenate([duplicate_pairs, group_pairs]))


def find_fixed_rows(request: SplitRequest, recorded_splits: np.ndarray) -> np.ndarray:
    """Mask the ledger rows of a holdout split that the source defines."""
    is_given = request.given_splits > TRAIN
    is_fixed = np.isin(recorded_splits, request.given_splits[is_given])
    is_fixed[request.rows[is_given]] = True
    return is_fixed
