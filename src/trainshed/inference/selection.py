"""Batch active learning: which unlabelled inputs to label next."""

import numpy as np

POOL_FACTOR = 10
"""Only this many times the requested count of the most uncertain inputs are considered."""
SHORTLIST_FACTOR = 2
NEAR_COPY_DISTANCE = 0.2
"""As a fraction of the pool's root-mean-square distance from its mean."""


def select_diverse(uncertainty: np.ndarray, vectors: np.ndarray, count: int) -> list[int]:
    """Return up to `count` indices, most useful first.

    The most uncertain inputs are shortlisted, near copies last. Each pick then maximises its
    `uncertainty`, (n,) from 0 to 1, times the distance of its vector, (n, width), to the nearest
    earlier pick.
    """
    rows = np.argsort(-uncertainty, kind="stable")[: POOL_FACTOR * count]
    if not len(rows):
        return []
    vectors = vectors[rows] - vectors[rows].mean(axis=0)
    shortlist = _shortlist_distinct(vectors, SHORTLIST_FACTOR * count)
    rows, vectors = rows[shortlist], vectors[shortlist]
    weights, norms = uncertainty[rows] + 1e-9, np.einsum("ij,ij->i", vectors, vectors)
    distances, scores, picks = np.full(len(rows), np.inf), weights, []
    for _ in range(min(count, len(rows))):
        picks.append(pick := int(np.argmax(scores)))
        squares = norms + norms[pick] - 2 * (vectors @ vectors[pick])
        distances = np.minimum(distances, np.sqrt(squares.clip(0)))
        distances[pick] = -1
        scores = weights * distances
    return rows[picks].tolist()


def _shortlist_distinct(vectors: np.ndarray, count: int) -> list[int]:
    """Return the first `count` rows of centred `vectors`, with near copies of earlier ones last."""
    norms = np.einsum("ij,ij->i", vectors, vectors)
    limit, kept_vectors = NEAR_COPY_DISTANCE**2 * norms.mean(), np.empty_like(vectors[:count])
    kept: list[int] = []
    copies = []
    for row, vector in enumerate(vectors):
        squares = norms[kept] + norms[row] - 2 * (kept_vectors[: len(kept)] @ vector)
        if squares.min(initial=np.inf) <= limit:
            copies.append(row)
            continue
        kept_vectors[len(kept)] = vector
        kept.append(row)
        if len(kept) == count:
            break
    return [*kept, *copies][:count]
