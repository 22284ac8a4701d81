"""Nearest neighbours of thumbnails over flips, right-angle turns, small rotations and crops."""

from itertools import product

import numpy as np

from trainshed.modalities.image.related.alignment import (
    build_grid,
    extract_detail,
    extract_grey,
    sample_images,
)

DESCRIPTOR_SIDE, DESCRIPTOR_EXTENT, DESCRIPTOR_BAND = 10, 11, (1.2, 3.0)
SMALL_WARPS = [
    *((angle, 1, 0, 0) for angle in (0, -11, 11, -22, 22)),
    *((0, scale, 0, 0) for scale in (0.72, 0.85, 1.18)),
    *((0, 1, down, right) for down, right in product((-2, 2), repeat=2)),
]
"""The angle in degrees, the scale, and the vertical and horizontal shifts in thumbnail pixels."""
CELL_SIZE, PROBE_COUNT = 1024, 2
BLOCK_SIZE = 256


def _build_warps() -> np.ndarray:
    """Return float32 (warps, 2, 3), starting with the identity."""
    warps = []
    for mirror, turn, (angle, scale, down, right) in product(
        (1, -1), (0, 90, 180, 270), SMALL_WARPS
    ):
        radians = np.radians(turn + angle)
        cosine, sine = scale * np.cos(radians), scale * np.sin(radians)
        warps.append([[cosine, -sine * mirror, down], [sine, cosine * mirror, right]])
    return np.array(warps, np.float32)


WARPS = _build_warps()


class CandidateIndex:
    """An inverted-file index: each warp of a query is compared with its nearest cells only."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self._thumbnails = thumbnails
        blocks = np.array_split(thumbnails, len(thumbnails) // BLOCK_SIZE + 1)
        descriptors = [_compute_descriptors(block, WARPS[:1])[:, 0] for block in blocks]
        self._descriptors = np.concatenate(descriptors)
        cell_count = len(thumbnails) // CELL_SIZE
        if cell_count <= 2 * PROBE_COUNT:
            cell_count = 1
        self._pivots = self._descriptors[np.arange(cell_count) * CELL_SIZE]
        cells = np.concatenate([(block @ self._pivots.T).argmax(1) for block in descriptors])
        self._cell_rows = [np.flatnonzero(cells == cell) for cell in range(cell_count)]

    def find_candidates(self, rows: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, k) neighbours of `rows` at `ranks`, and their (n, k, 2, 3) best warps."""
        queries = _compute_descriptors(self._thumbnails[rows], WARPS)
        probes = np.argsort(-queries @ self._pivots.T)[..., :PROBE_COUNT]
        distances = np.full((len(rows), len(self._descriptors)), 1, np.float32)
        for cell in np.unique(probes):
            query_indices, warp_indices = np.nonzero((probes == cell).any(2))
            cell_rows = self._cell_rows[cell]
            products = queries[query_indices, warp_indices] @ self._descriptors[cell_rows].T
            indices, starts = np.unique(query_indices, return_index=True)
            for index, block in zip(indices, np.split(products, starts[1:]), strict=True):
                distances[index, cell_rows] = -block.max(0)
        distances[np.arange(len(rows)), rows] = np.inf
        nearest = np.argpartition(distances, ranks.max())[:, : ranks.max() + 1]
        order = np.argsort(np.take_along_axis(distances, nearest, 1), kind="stable")
        neighbours = np.take_along_axis(nearest, order[:, ranks], 1)
        best_warps = (self._descriptors[neighbours] @ queries.swapaxes(1, 2)).argmax(2)
        return neighbours, WARPS[best_warps]


def _compute_descriptors(thumbnails: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Return unit vectors, float32 of shape (n, warps, DESCRIPTOR_SIDE²)."""
    coordinates = np.concatenate(warps @ build_grid(DESCRIPTOR_SIDE, DESCRIPTOR_EXTENT), 1)
    detail = extract_detail(extract_grey(thumbnails), DESCRIPTOR_BAND)
    samples = sample_images(detail, coordinates[None]).reshape(len(thumbnails), len(warps), -1)
    return samples / (np.linalg.norm(samples, axis=2, keepdims=True) + 1e-3)
