"""Split assignment that keeps related images together, and never excludes one."""

from typing import NamedTuple

import numpy as np

from trainshed.common.finding_kinds.data import RELATED_ACROSS_SPLITS, RELATED_INFLATE_SCORE
from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, VALIDATION
from trainshed.datasets.snapshots.summary import Note
from trainshed.datasets.splits.assignment import SplitAssignment, SplitRequest, assign_splits
from trainshed.datasets.splits.components import find_components
from trainshed.datasets.splits.late_groups import find_fixed_rows, find_units

MAX_MIXED_SET_SIZE, MAX_MIXED_SET_FRACTION = 32, 0.25
"""A larger set of related images with mixed labels is a fixed camera's distinct parts."""
MAX_RELATIVE_IMPURITY = 0.25
"""A set has mixed labels if its share of other classes exceeds this fraction of the data set's."""
MIN_HOLDOUT_COUNT, MIN_HOLDOUT_FRACTION = 30, 0.25
"""Linking must leave validation and test this many examples, or this fraction of their size."""
MAX_LEAKED_FRACTION = 0.15
"""At an error rate of 20%, this fraction of memorised test images adds 3 points of accuracy."""


class _Links(NamedTuple):
    recorded_splits: np.ndarray
    related_pairs: np.ndarray


def assign_related_splits(
    request: SplitRequest,
    recorded_splits: np.ndarray,
    duplicate_pairs: np.ndarray,
    groups: np.ndarray,
    related_pairs: np.ndarray,
) -> tuple[SplitAssignment, list[Note]]:
    """Extend `assign_splits` with `related_pairs`, (pairs, 2) ledger rows; also return notes."""
    unlinked = assign_splits(request, recorded_splits, duplicate_pairs, groups)
    if not len(related_pairs):
        return unlinked, []
    sets = find_components(len(recorded_splits), related_pairs)
    is_camera = _find_fixed_cameras(sets, request)
    related_pairs = related_pairs[~is_camera[related_pairs[:, 0]]]
    sets[is_camera] = np.flatnonzero(is_camera)

    assignment = unlinked
    for links in _propose_links(request, recorded_splits, duplicate_pairs, groups, related_pairs):
        pairs = np.concatenate([duplicate_pairs, links.related_pairs])
        linked = assign_splits(request, links.recorded_splits, pairs, groups)
        if _has_sufficient_holdout(linked.splits, unlinked.splits, request.labels):
            assignment = linked
            break

    notes: list[Note] = []
    if camera_count := is_camera[request.rows].sum():
        notes.append(
            f"{camera_count:,} images share a scene but differ in class, as a fixed camera's do, "
            "so they are split individually. If they are frames of videos, set `group`."
        )
    return assignment, notes + _get_leak_findings(sets[request.rows], request, assignment.splits)


def _find_fixed_cameras(sets: np.ndarray, request: SplitRequest) -> np.ndarray:
    """Mask the ledger rows of large sets with mixed labels."""
    example_sets, labels = sets[request.rows], request.labels
    sizes = np.bincount(example_sets)
    max_size = min(MAX_MIXED_SET_SIZE, MAX_MIXED_SET_FRACTION * len(labels))
    class_fractions = np.bincount(labels) / len(labels)
    cameras = []
    for set_id in np.flatnonzero(sizes > max(max_size, 2)):
        fractions = np.bincount(labels[example_sets == set_id]) / sizes[set_id]
        if 1 - fractions.max() > MAX_RELATIVE_IMPURITY * (1 - class_fractions[fractions.argmax()]):
            cameras.append(set_id)
    return np.isin(sets, cameras)


def _propose_links(
    request: SplitRequest,
    recorded_splits: np.ndarray,
    duplicate_pairs: np.ndarray,
    groups: np.ndarray,
    related_pairs: np.ndarray,
) -> list[_Links]:
    """Return links that move examples towards training, then links that move none."""
    row_count = len(recorded_splits)
    units = find_units(row_count, duplicate_pairs, groups)
    is_fixed = find_fixed_rows(request, recorded_splits)
    pairs = related_pairs[~np.isin(units[related_pairs], units[is_fixed]).any(1)]
    pairs = pairs[units[pairs[:, 0]] != units[pairs[:, 1]]]

    components = find_components(row_count, units[pairs])[units]
    is_linked = np.isin(components, components[pairs]) & (recorded_splits != UNASSIGNED)
    lowest_splits = np.full(row_count, TEST, np.int8)
    np.minimum.at(lowest_splits, components[is_linked], recorded_splits[is_linked])
    moved_splits = np.where(is_linked, lowest_splits[components], recorded_splits)
    spans_splits = np.isin(components, components[moved_splits != recorded_splits])
    return [_Links(moved_splits, pairs), _Links(recorded_splits, pairs[~spans_splits[pairs[:, 0]]])]


def _has_sufficient_holdout(linked: np.ndarray, unlinked: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the `linked` splits can still measure a model, as the `unlinked` splits could."""
    for split in (VALIDATION, TEST):
        after, before = labels[linked == split], labels[unlinked == split]
        if len(after) < min(MIN_HOLDOUT_COUNT, MIN_HOLDOUT_FRACTION * len(before)):
            return False
        if len(np.unique(after)) < min(2, len(np.unique(before))):
            return False
    return True


def _get_leak_findings(sets: np.ndarray, request: SplitRequest, splits: np.ndarray) -> list[Note]:
    """Report the test examples that have a related training example of their class."""
    keys = sets * (request.labels.max() + 1) + request.labels
    is_leaked = np.isin(keys[splits == TEST], keys[splits == TRAIN])
    if not is_leaked.any():
        return []
    if TEST in request.given_splits:
        cause = "The source defines the splits."
    else:
        cause = "Keeping them together would leave too few validation or test images."
    kind = (
        RELATED_INFLATE_SCORE if is_leaked.mean() > MAX_LEAKED_FRACTION else RELATED_ACROSS_SPLITS
    )
    return [
        kind.create_finding(
            f"{is_leaked.sum():,} of {len(is_leaked):,} test images ({is_leaked.mean():.0%}) have "
            "an augmented copy, a repeat shot or a frame of the same video in training, which "
            f"raises the test score. {cause}"
        )
    ]
