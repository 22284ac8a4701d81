"""Related-image detection.

Two images are related if their fine detail correlates after alignment, and far better than with the
image's more distant neighbours. That margin separates a copy from a look-alike, such as another
handwritten 1. A long video has no such margin, so a textured image with a near-perfect match needs
none. This also matches a fixed camera's frames, which `linking` identifies by their labels.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from trainshed.common.concurrency import get_cpu_count, map_in_threads
from trainshed.modalities.image.related.alignment import (
    FINE_BAND,
    compute_aligned_similarity,
    extract_detail,
    extract_grey,
)
from trainshed.modalities.image.related.candidates import CandidateIndex

CANDIDATE_COUNT = 8
REFERENCE_RANKS = (16, 24, 32, 48)
"""Ranks of the neighbours that show how similar unrelated images are."""
MIN_SIMILARITY, MIN_MARGIN = 0.85, 0.35
MIN_BACKGROUND_SIMILARITY, MAX_REFERENCE_BACKGROUND = 0.75, 0.6
"""A candidate with the same outline on another background is unrelated, and is a reference."""
SCENE_SIMILARITY, MIN_SCENE_TEXTURE = 0.98, 0.62
"""Texture is the mean square of the normalised detail: near 1 if no region is flat."""
SAMPLE_SIZE, MIN_RELATED_FRACTION = 256, 0.02
"""Fewer related images than this fraction cannot raise an accuracy by more than the fraction."""
BLOCK_SIZE = 16


def find_related_pairs(thumbnails: np.ndarray, known_count: int = 0) -> np.ndarray:
    """Return int64 (pairs, 2): a row from `known_count` on, and any row related to it.

    `thumbnails` is uint8 of shape (n, THUMBNAIL_BYTES). The search stops after `SAMPLE_SIZE` rows
    if fewer than `MIN_RELATED_FRACTION` of them have a related image.
    """
    if len(thumbnails) < 2 or known_count == len(thumbnails):
        return np.empty((0, 2), np.int64)
    # NumPy guarantees that RandomState's stream is stable across versions.
    rows = known_count + np.random.RandomState(0).permutation(len(thumbnails) - known_count)
    with threadpool_limits(1, "blas"):
        index = CandidateIndex(thumbnails)

        def search_rows(queries: np.ndarray) -> list[np.ndarray]:
            blocks = [queries[i : i + BLOCK_SIZE] for i in range(0, len(queries), BLOCK_SIZE)]
            return list(
                map_in_threads(
                    lambda block: _verify_candidates(thumbnails, index, block),
                    blocks,
                    get_cpu_count(),
                )
            )

        pairs = np.concatenate(search_rows(rows[:SAMPLE_SIZE]))
        if len(np.unique(pairs[:, 0])) < MIN_RELATED_FRACTION * SAMPLE_SIZE:
            return pairs
        return np.concatenate([pairs, *search_rows(rows[SAMPLE_SIZE:])])


def _verify_candidates(
    thumbnails: np.ndarray, index: CandidateIndex, rows: np.ndarray
) -> np.ndarray:
    ranks = np.minimum([*range(CANDIDATE_COUNT), *REFERENCE_RANKS], len(thumbnails) - 2)
    neighbours, warps = index.find_candidates(rows, ranks)
    grey = extract_grey(thumbnails[rows])
    similarity, background = compute_aligned_similarity(
        grey, extract_grey(thumbnails[neighbours]), warps
    )
    is_reference = background < MAX_REFERENCE_BACKGROUND
    is_reference[:, CANDIDATE_COUNT:] = True
    # The second highest, since one reference may itself be related.
    reference = np.sort(similarity * is_reference)[:, -2:-1]
    similarity[background < MIN_BACKGROUND_SIMILARITY] = 0
    is_scene = (similarity.max(1) >= SCENE_SIMILARITY) & (
        np.square(extract_detail(grey, FINE_BAND)).mean((1, 2)) >= MIN_SCENE_TEXTURE
    )
    is_related = (similarity >= MIN_SIMILARITY) & (
        (similarity - reference >= MIN_MARGIN) | is_scene[:, None]
    )
    return np.column_stack([rows[np.nonzero(is_related)[0]], neighbours[is_related]])
