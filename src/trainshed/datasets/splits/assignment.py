"""Split assignment: a pure function of the ledger and the current source.

Rows linked as duplicates or by a group form a unit, and a unit belongs to one split. If its rows
disagree, the highest-priority claim wins and the other rows are excluded. The order is:
source-given test, source-given validation, then the ledger's train, validation and test.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, VALIDATION
from trainshed.datasets.splits.components import find_components
from trainshed.datasets.splits.stratification import stratify_splits

GIVEN_TEST, GIVEN_VALIDATION, RECORDED, NO_CLAIM = 0, 1, 2, 5
SPLIT_OF_CLAIM = np.array([TEST, VALIDATION, TRAIN, VALIDATION, TEST, UNASSIGNED], np.int8)


class SplitRequest(NamedTuple):
    """Int arrays of shape (examples,), in assignment order. Examples may share a ledger row."""

    rows: np.ndarray
    labels: np.ndarray
    given_splits: np.ndarray


class SplitAssignment(NamedTuple):
    splits: np.ndarray
    """Shape (examples,): the split, or NONE if the example is excluded."""
    bridges: np.ndarray
    """Bool, shape (ledger rows,): whether the row is new and would link two splits."""
    duplicate_sets: np.ndarray
    """Shape (ledger rows,): the connected component under duplicate links."""
    units: np.ndarray
    """Shape (ledger rows,): the connected component under duplicate and group links."""
    recorded_splits: np.ndarray
    """Shape (ledger rows,): the updated splits to record in the ledger."""


def assign_splits(
    request: SplitRequest,
    recorded_splits: np.ndarray,
    duplicate_pairs: np.ndarray,
    groups: np.ndarray,
) -> SplitAssignment:
    """Assign a split to each example of `request`.

    `recorded_splits` is int8 of shape (ledger rows,). `duplicate_pairs` holds (row, row) pairs and
    `groups` holds (row, group id) pairs, both of shape (pairs, 2).
    """
    rows, given = request.rows, request.given_splits
    generated_splits = [split for split in (VALIDATION, TEST) if split not in given]
    requested = np.full(len(recorded_splits), UNASSIGNED, np.int8)
    np.maximum.at(requested, rows, given)
    present = np.isin(np.arange(len(recorded_splits)), rows)
    claims = _compute_claims(recorded_splits, requested, present, generated_splits)
    is_assigned = (claims != NO_CLAIM) | (recorded_splits != UNASSIGNED)

    duplicate_sets = find_components(len(recorded_splits), duplicate_pairs)
    conflicts = _find_split_conflicts(duplicate_sets, claims)
    bridges = conflicts & ~is_assigned
    group_nodes = len(recorded_splits) + np.unique(groups[:, 1], return_inverse=True)[1]
    memberships = np.column_stack([groups[:, 0], group_nodes])
    components = find_components(
        len(recorded_splits) + len(memberships),
        np.concatenate(
            [
                duplicate_pairs[~bridges[duplicate_pairs].any(1)],
                memberships[is_assigned[memberships[:, 0]]],
            ]
        ),
    )
    strongest = _get_strongest_claims(components, claims)
    new_rows = (
        dict.fromkeys(rows[~is_assigned[rows] & ~bridges[rows]].tolist())
        if len(memberships)
        else {}
    )
    if new_rows:
        rejected, links = _join_groups(
            list(new_rows), memberships, requested == TRAIN, components, strongest
        )
        bridges[rejected] = True
        components = find_components(len(components), links)[components]
        strongest = _get_strongest_claims(components, claims)

    units = components[: len(recorded_splits)]
    splits = SPLIT_OF_CLAIM[strongest[units]][rows]
    undecided = (splits == UNASSIGNED) & ~bridges[rows]
    # A new duplicate inherits its original's claim, even if the group overrides that claim.
    claimed = SPLIT_OF_CLAIM[
        np.where(
            is_assigned, claims, _get_strongest_claims(duplicate_sets, claims)[duplicate_sets]
        )[rows]
    ]
    permitted = (
        (given == UNASSIGNED)
        | (given == splits)
        | ((given == TRAIN) & np.isin(splits, generated_splits))
    )
    splits[bridges[rows] | ~permitted | ((claimed != UNASSIGNED) & (claimed != splits))] = (
        UNASSIGNED
    )
    pool = (undecided | (splits != UNASSIGNED)) & (given <= TRAIN)
    splits[pool] = stratify_splits(
        units[rows][pool], request.labels[pool], splits[pool], generated_splits
    )

    recorded_splits = recorded_splits.copy()
    recorded_splits[rows[splits != UNASSIGNED]] = splits[splits != UNASSIGNED]
    return SplitAssignment(splits, bridges, duplicate_sets, units, recorded_splits)


def _compute_claims(
    recorded_splits: np.ndarray,
    requested: np.ndarray,
    present: np.ndarray,
    generated_splits: list[int],
) -> np.ndarray:
    claims = np.where(recorded_splits == UNASSIGNED, NO_CLAIM, RECORDED + recorded_splits)
    # If the source defines a split, rows that it removed from that split lose their claim on it.
    withdrawn = (recorded_splits > TRAIN) & ~np.isin(recorded_splits, generated_splits)
    claims[withdrawn & ~present] = NO_CLAIM
    claims[withdrawn & (requested == TRAIN)] = RECORDED + TRAIN
    claims[requested == VALIDATION] = GIVEN_VALIDATION
    claims[requested == TEST] = GIVEN_TEST
    return claims


def _get_strongest_claims(set_ids: np.ndarray, claims: np.ndarray) -> np.ndarray:
    """Return the highest-priority claim of each set, indexed by set id."""
    strongest = np.full(len(set_ids), NO_CLAIM)
    np.minimum.at(strongest, set_ids[: len(claims)], claims)
    return strongest


def _find_split_conflicts(duplicate_sets: np.ndarray, claims: np.ndarray) -> np.ndarray:
    """Mask the rows whose duplicates span recorded splits, unless a given split resolves them."""
    strongest = _get_strongest_claims(duplicate_sets, claims)[duplicate_sets]
    disagrees = (strongest >= RECORDED) & (claims != NO_CLAIM) & (claims != strongest)
    return np.isin(duplicate_sets, duplicate_sets[disagrees])


def _join_groups(
    new_rows: list[int],
    memberships: np.ndarray,
    for_training: np.ndarray,
    components: np.ndarray,
    strongest: np.ndarray,
) -> tuple[list[int], np.ndarray]:
    """Merge `new_rows` into their groups in order.

    Returns:
        The rows that would link two splits, and the (n, 2) pairs of components that were merged.
    """
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    groups_by_row = defaultdict(list)
    for row, group in memberships.tolist():
        groups_by_row[row].append(group)
    component_of = components.tolist()
    sets, rejected, links = DisjointSet(component_of), [], []
    for row in new_rows:
        nodes = [component_of[node] for node in (row, *groups_by_row[row])]
        if for_training[row] and strongest[sets[nodes[0]]] < RECORDED:
            continue  # exclude only this duplicate, not its group
        claims = {int(strongest[sets[node]]) for node in nodes}
        if len({SPLIT_OF_CLAIM[claim] for claim in claims - {NO_CLAIM}}) > 1:
            rejected.append(row)
            continue
        links += [(nodes[0], node) for node in nodes[1:] if sets.merge(nodes[0], node)]
        strongest[sets[nodes[0]]] = min(claims)
    return rejected, np.array(links, np.int64).reshape(-1, 2)
