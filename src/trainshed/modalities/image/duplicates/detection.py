"""Near-duplicate detection.

Two images are duplicates if their pixels are identical, or if three conditions hold.

1. Resizing and compression, at the strength that the two files show, explain their difference in
   every region. A small mark is therefore not averaged away.
2. The pair is much closer than its other neighbours. Frames of a fixed camera are not.
3. The other image is a peer (same size and compression), or the best match among the larger or less
   compressed images. One blurred duplicate therefore cannot link two originals.

A camera that saves two resolutions produces frames whose marks overlap by chance. Frames of one
scene must therefore also have a uniform residual, unless nearly every frame of one resolution has a
match.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from trainshed.modalities.image.duplicates.comparison import PairComparison
from trainshed.modalities.image.duplicates.fingerprints import GREY_BYTES, THUMBNAIL_SIDE
from trainshed.modalities.image.duplicates.neighbours import INFINITE_DISTANCE, find_neighbours

SMALL_IMAGE_SIDE = 48
MIN_DISTANCE_RATIO = 3
"""Minimum ratio of the squared distance to other neighbours to that within the pair."""
SCENE_GREY_TOLERANCE, SCENE_CONTRAST_FRACTION, SCENE_AREA_FRACTION = 4, 0.3, 0.9
"""Peers show the same scene if they differ by at most this many grey levels or this fraction of the
image's contrast, or if this fraction of their area matches.
"""
MAX_PEER_PROJECTION = 0.3
"""Projected from its original towards that image's peers, a duplicate is near 0 and a different
frame near 0.5.
"""
MIN_PAIRED_FRACTION = 0.8
BLOCK_SIZE = 256


def find_duplicates(
    fingerprints: np.ndarray, thumbnails: np.ndarray, known_count: int = 0
) -> np.ndarray:
    """Return duplicate row pairs, shape (pairs, 2), except those within the first `known_count`.

    `fingerprints` has shape (n,) and `thumbnails` is uint8 of shape (n, THUMBNAIL_BYTES).
    """
    _, first_indices, inverse = np.unique(
        fingerprints["look"], return_index=True, return_inverse=True
    )
    identical = np.column_stack([np.arange(len(fingerprints)), first_indices[inverse]])
    # The matrices are small, and BLAS would size its thread pool by the host's CPU count.
    with threadpool_limits(1, "blas"):
        search = _DuplicateSearch(fingerprints, thumbnails, first_indices, known_count)
        peers, higher_rank = search.find_same_rank_pairs(), search.find_cross_rank_pairs()
    higher_rank = higher_rank[higher_rank.max(1) >= known_count]
    peers = peers[~np.isin(peers, higher_rank[:, 0]).all(1)]
    pairs = np.concatenate([identical, peers, higher_rank])
    return pairs[(pairs.max(1) >= known_count) & (pairs[:, 0] != pairs[:, 1])]


class _DuplicateSearch:
    """Search over `rows`, one per distinct pixel hash. Neighbour indices index `rows`."""

    def __init__(
        self, fingerprints: np.ndarray, thumbnails: np.ndarray, rows: np.ndarray, known_count: int
    ) -> None:
        self.fingerprints, self.thumbnails, self.rows, self.is_new = (
            fingerprints,
            thumbnails,
            rows,
            rows >= known_count,
        )
        self.points, self.ranks = (
            _build_search_points(fingerprints, thumbnails, rows),
            _compute_quality_ranks(fingerprints[rows]),
        )
        self.neighbours = find_neighbours(self.points, self.ranks)

    def find_same_rank_pairs(self) -> np.ndarray:
        rows, distances = self.neighbours.peers
        peer_radius, dimension = distances[:, -1:], self.points.shape[1]
        close = (distances < INFINITE_DISTANCE) & (MIN_DISTANCE_RATIO * distances < peer_radius)
        for block in _split_into_blocks(np.flatnonzero(close.any(1))):
            same_scene = _is_same_scene(self.points[block], self.points[rows[block, -1]])
            close[block[same_scene & (peer_radius[block, 0] < INFINITE_DISTANCE)]] = False
        if dimension < GREY_BYTES:
            # A small image that was downscaled and upscaled is distant but has less detail.
            detail = np.concatenate(
                [_compute_detail_energy(block) for block in _split_into_blocks(self.points)]
            )
            lossless = self.fingerprints["step"][self.rows, None] == 0
            close |= (
                lossless & (10 * detail[:, None] < 7 * detail[rows]) & (distances < peer_radius)
            )
        close &= (peer_radius > dimension * SCENE_GREY_TOLERANCE**2) & (
            self.is_new[:, None] | self.is_new[rows]
        )
        blocks = _split_into_blocks(np.column_stack([np.nonzero(close)[0], rows[close]]))
        return self.rows[
            np.concatenate([pairs[self._compare_pairs(pairs).within_tolerance] for pairs in blocks])
        ]

    def find_cross_rank_pairs(self) -> np.ndarray:
        higher_rank, peers, neighbourhood_radius = self.neighbours
        has_peers = peers.distances[:, -1] < INFINITE_DISTANCE
        nearest = higher_rank.rows[:, 0]
        is_candidate = higher_rank.distances[:, 0] < INFINITE_DISTANCE
        # If the original has peers, the projection is the stricter test of condition 2.
        is_candidate &= has_peers[nearest] | (
            MIN_DISTANCE_RATIO * higher_rank.distances[:, 0] < neighbourhood_radius
        )
        matches, confident = [], []
        for candidates in _split_into_blocks(np.flatnonzero(is_candidate)):
            pairs = self._find_best_matches(candidates[self._is_within_distance_bound(candidates)])
            # An upscaled duplicate outranks its original, so the lower-ranked image has the peers.
            swap = ~has_peers[pairs[:, 1]] & has_peers[pairs[:, 0]]
            pairs[swap] = pairs[swap, ::-1]
            comparison = self._compare_pairs(pairs)
            originals, peer_rows = self.rows[pairs[:, 1]], self.rows[peers.rows[pairs[:, 1]]]
            projection = comparison.project_residual(
                self.thumbnails[originals], self.thumbnails[peer_rows]
            )
            lacks_peers = ~has_peers[pairs[:, 1]]
            matched = comparison.within_tolerance & (
                lacks_peers | (projection < MAX_PEER_PROJECTION)
            )
            same_scene = _is_same_scene(
                self.points[pairs[:, 1]], self.points[peers.rows[pairs[:, 1], -1]]
            )
            matches.append(pairs[matched])
            confident.append((lacks_peers | ~same_scene | comparison.is_uniform)[matched])
        pairs = np.concatenate(matches)
        return self.rows[pairs[np.concatenate(confident) | self._is_rank_mostly_paired(pairs)]]

    def _is_rank_mostly_paired(self, pairs: np.ndarray) -> np.ndarray:
        """Test whether nearly all images of either rank are paired, which rules out chance."""
        paired = np.isin(np.arange(len(self.rows)), pairs)
        paired_fraction = np.bincount(self.ranks, paired) / np.bincount(self.ranks)
        return paired_fraction[self.ranks[pairs]].max(1) >= MIN_PAIRED_FRACTION

    def _is_within_distance_bound(self, candidates: np.ndarray) -> np.ndarray:
        """Apply a cheap, loose distance bound that skips the full comparison for most images."""
        fingerprints, points = self.fingerprints[self.rows[candidates]], self.points[candidates]
        pixel_size = np.minimum(
            THUMBNAIL_SIDE / np.minimum(fingerprints["height"], fingerprints["width"]), 1
        )
        distance_bound = 6 + points.std(1) * pixel_size * 0.8
        return (
            self.neighbours.higher_rank.distances[candidates, 0]
            < distance_bound**2 * points.shape[1]
        )

    def _find_best_matches(self, candidates: np.ndarray) -> np.ndarray:
        """Compare several neighbours: blur can move a duplicate closer to a different image."""
        rows, distances = (part[candidates] for part in self.neighbours.higher_rank)
        tried = distances < np.minimum(INFINITE_DISTANCE, 2 * distances[:, :1] + 1)
        pairs = np.column_stack([candidates[np.nonzero(tried)[0]], rows[tried]])
        residual_distances = np.full(rows.shape, np.inf)
        residual_distances[tried] = self._compare_pairs(pairs).distance
        return np.column_stack(
            [candidates, rows[np.arange(len(rows)), residual_distances.argmin(1)]]
        )

    def _compare_pairs(self, pairs: np.ndarray) -> PairComparison:
        return PairComparison(
            self.fingerprints[self.rows[pairs]], self.thumbnails[self.rows[pairs]]
        )


def _is_same_scene(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = np.square(first.astype(np.int32) - second)
    is_small_difference = squares.mean(1) <= SCENE_CONTRAST_FRACTION**2 * first.var(1)
    return is_small_difference | (
        (squares <= SCENE_GREY_TOLERANCE**2).mean(1) >= SCENE_AREA_FRACTION
    )


def _compute_quality_ranks(fingerprints: np.ndarray) -> np.ndarray:
    """Rank images by area, then by lighter compression."""
    area = fingerprints["height"].astype(np.int64) * fingerprints["width"]
    quality = (
        area << 36 | (255 - fingerprints["step"].astype(np.int64)) << 28 | fingerprints["width"]
    )
    return np.unique(quality, return_inverse=True)[1].astype(np.int32)


def _build_search_points(
    fingerprints: np.ndarray, thumbnails: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the search vectors, at half resolution for small images, which loses no detail."""
    sides = np.minimum(fingerprints["height"], fingerprints["width"])[rows]
    if np.median(sides) > SMALL_IMAGE_SIDE:
        return thumbnails[rows, :GREY_BYTES]
    points = np.concatenate(
        [
            _downsample_thumbnails(thumbnails[block, :GREY_BYTES])
            for block in _split_into_blocks(rows)
        ]
    )
    for block in _split_into_blocks(
        np.flatnonzero(sides <= min(THUMBNAIL_SIDE // 2, sides.max() - 1))
    ):
        points[block] = _sharpen_points(points[block])
    return points


def _sharpen_points(points: np.ndarray) -> np.ndarray:
    """Sharpen tiny duplicates, whose blur would move them closer to unrelated images."""
    padded = np.pad(
        points.reshape(-1, THUMBNAIL_SIDE // 2, THUMBNAIL_SIDE // 2),
        [(0, 0), (1, 1), (1, 1)],
        "edge",
    )
    grey_values = padded.astype(np.int16)
    neighbour_sum = (
        grey_values[:, :-2, 1:-1]
        + grey_values[:, 2:, 1:-1]
        + grey_values[:, 1:-1, :-2]
        + grey_values[:, 1:-1, 2:]
    )
    sharp = (9 * grey_values[:, 1:-1, 1:-1] - neighbour_sum) // 5
    return sharp.clip(0, 255).reshape(points.shape)


def _downsample_thumbnails(grey: np.ndarray) -> np.ndarray:
    row_pairs = grey.reshape(-1, 2, THUMBNAIL_SIDE)
    sums = np.add(row_pairs[:, 0], row_pairs[:, 1], dtype=np.uint16)
    return ((sums[:, ::2] + sums[:, 1::2]) >> 2).astype(np.uint8).reshape(len(grey), -1)


def _compute_detail_energy(points: np.ndarray) -> np.ndarray:
    grey_values, side = points.astype(np.int32), THUMBNAIL_SIDE // 2
    horizontal, vertical = (
        grey_values[:, 2 * n :] - 2 * grey_values[:, n:-n] + grey_values[:, : -2 * n]
        for n in (1, side)
    )
    return np.einsum("ij,ij->i", horizontal, horizontal) + np.einsum("ij,ij->i", vertical, vertical)


def _split_into_blocks(items: np.ndarray) -> list[np.ndarray]:
    return np.array_split(items, len(items) // BLOCK_SIZE + 1)
