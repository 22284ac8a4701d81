"""Approximate nearest-neighbour search.

A tree recursively assigns each image to the nearest of a few random pivots, until the leaves are
small enough for all-pairs comparison. Multiple trees recover neighbours that one tree separates.
Distances are integer sums of squared differences, exact in float32, so results are the same on
every machine.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainshed.common.concurrency import get_cpu_count, map_in_threads

TREE_COUNT = 4
LARGE_POINT_COUNT = 8192
LEAF_SIZE = 320
SCENE_LEAF_SIZE = 2048
"""Pivots partition the frames of one scene poorly, so those use larger leaves."""
SCENE_VARIANCE = 9
MAX_PIVOTS = 24
MAX_DEPTH = 24
NEIGHBOUR_COUNT = 4
NEIGHBOURHOOD_SIZE = 24
BLOCK_SIZE = 2048
INFINITE_DISTANCE = 2**30
"""Sentinel distance for a missing neighbour."""


class NeighbourList(NamedTuple):
    """Int arrays of shape (n, NEIGHBOUR_COUNT), sorted by increasing distance."""

    rows: np.ndarray
    distances: np.ndarray


class Neighbours(NamedTuple):
    higher_rank: NeighbourList
    """Neighbours with a higher quality rank."""
    peers: NeighbourList
    """Neighbours with the same quality rank."""
    neighbourhood_radius: np.ndarray
    """Shape (n,): the distance that contains `NEIGHBOURHOOD_SIZE` images of any rank."""


def find_neighbours(points: np.ndarray, ranks: np.ndarray) -> Neighbours:
    """Find the neighbours of uint8 `points` of shape (n, d ≤ 1024), given (n,) int `ranks`."""
    # Deep trees separate more pairs, especially those of different ranks, which are farther apart.
    tree_count = (
        1
        if len(points) <= LEAF_SIZE
        else 2 * TREE_COUNT
        if ranks.any() and len(points) > LARGE_POINT_COUNT
        else TREE_COUNT
    )
    # Pack the distance and the row into one int64, so that they sort together.
    higher_rank, peers = np.full(
        (2, len(points), tree_count, NEIGHBOUR_COUNT), INFINITE_DISTANCE << 32
    )
    radii = np.full((len(points), tree_count), INFINITE_DISTANCE)

    def search_tree(tree: int) -> None:
        # NumPy guarantees that RandomState's stream is stable across versions.
        for leaf in _iterate_leaves(points, ranks, np.random.RandomState(tree)):
            distances, rank = _compute_pairwise_distances(points[leaf]), ranks[leaf]
            if rank.min() < rank.max():
                if len(leaf) > NEIGHBOURHOOD_SIZE:
                    radii[leaf, tree] = np.partition(distances, NEIGHBOURHOOD_SIZE)[
                        :, NEIGHBOURHOOD_SIZE
                    ]
                higher = np.where(rank > rank[:, None], distances, INFINITE_DISTANCE)
                higher_rank[leaf, tree] = _take_nearest(higher, leaf)
                distances[rank != rank[:, None]] = INFINITE_DISTANCE
            peers[leaf, tree] = _take_nearest(distances, leaf)

    list(map_in_threads(search_tree, range(tree_count), get_cpu_count()))
    return Neighbours(_merge_neighbours(higher_rank), _merge_neighbours(peers), radii.min(1))


def _iterate_leaves(
    points: np.ndarray, ranks: np.ndarray, random: np.random.RandomState
) -> Iterator[np.ndarray]:
    stack = [(np.arange(len(points)), 0)]
    while stack:
        rows, depth = stack.pop()
        if len(rows) <= LEAF_SIZE or depth == MAX_DEPTH:
            yield from np.array_split(rows, -(-len(rows) // LEAF_SIZE))
            continue
        # Duplicates of one scene share artefacts, so mixed-rank pivots would partition by rank.
        unique_ranks, counts = np.unique(ranks[rows], return_counts=True)
        pool = (
            rows[ranks[rows] == unique_ranks[counts.argmax()]]
            if counts.max() >= MAX_PIVOTS
            else rows
        )
        count = min(MAX_PIVOTS, 4 * len(rows) // LEAF_SIZE)
        pivots = _centre_points(points[random.choice(pool, count, replace=False)])
        if len(rows) <= SCENE_LEAF_SIZE and pivots.var(0, dtype=float).mean() < SCENE_VARIANCE:
            yield rows
            continue
        squared_norms = np.square(pivots).sum(1).astype(np.int32)
        cells = np.concatenate(
            [
                (
                    squared_norms - 2 * (_centre_points(points[block]) @ pivots.T).astype(np.int32)
                ).argmin(1)
                for block in np.array_split(rows, -(-len(rows) // BLOCK_SIZE))
            ]
        )
        stack += [(rows[cells == cell], depth + 1) for cell in np.unique(cells)]


def _compute_pairwise_distances(points: np.ndarray) -> np.ndarray:
    centred = _centre_points(points)
    distances = (centred @ centred.T).astype(np.int32)
    squared_norms = distances.diagonal().copy()
    distances *= -2
    distances += squared_norms
    distances += squared_norms[:, None]
    np.fill_diagonal(distances, INFINITE_DISTANCE)
    return distances


def _take_nearest(distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
    row_indices = np.arange(len(rows))
    packed = np.empty((len(rows), NEIGHBOUR_COUNT), np.int64)
    for column in range(NEIGHBOUR_COUNT):
        nearest = distances.argmin(1)
        packed[:, column] = distances[row_indices, nearest].astype(np.int64) << 32 | rows[nearest]
        distances[row_indices, nearest] = INFINITE_DISTANCE
    return packed


def _merge_neighbours(packed: np.ndarray) -> NeighbourList:
    """Merge the trees' results into the nearest distinct neighbours."""
    packed = np.sort(packed.reshape(len(packed), -1))
    packed[:, 1:][packed[:, 1:] == packed[:, :-1]] = INFINITE_DISTANCE << 32
    packed = np.sort(packed)[:, :NEIGHBOUR_COUNT]
    return NeighbourList(packed & 0xFFFFFFFF, packed >> 32)


def _centre_points(points: np.ndarray) -> np.ndarray:
    """Centre on zero, so that a sum of 1,024 products is at most 2**24 and exact in float32."""
    return (points ^ 128).view(np.int8).astype(np.float32)
