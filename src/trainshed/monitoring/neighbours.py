"""How far an embedding is from those of known images.

The score is the mean cosine distance to the nearest known images (Sun et al., 2022), divided by
the square root of the same distance of those neighbours. The division, a weaker form of the local
outlier factor, keeps a diverse class from setting the threshold for a compact one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

NEIGHBOUR_COUNT = 10
MAX_WIDTH = 2048
MIN_DISTANCE, MAX_DISTANCE = 1e-4, 2.0


@dataclass(frozen=True)
class NeighbourIndex:
    vectors: np.ndarray
    """Unit vectors, float16 (image_count, width)."""
    radii: np.ndarray
    """Each image's mean distance to its nearest neighbours outside its group, (image_count,)."""

    @classmethod
    def fit(cls, embeddings: np.ndarray, groups: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the index, and each image's score against the images of other `groups`."""
        vectors = normalise_embeddings(embeddings)
        distances = np.where(groups[:, None] == groups, MAX_DISTANCE, 1 - vectors @ vectors.T)
        radii, neighbours = _find_nearest(distances)
        return cls(vectors.astype(np.float16), radii), _scale_by_radii(radii, radii[neighbours])

    def compute_scores(self, embeddings: np.ndarray) -> np.ndarray:
        distances, neighbours = _find_nearest(1 - normalise_embeddings(embeddings) @ self._matrix)
        return _scale_by_radii(distances, self.radii[neighbours])

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self.vectors.T.astype(np.float32)


def normalise_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Map (n, width) to float32 unit vectors, at most `MAX_WIDTH` wide."""
    vectors = np.nan_to_num(embeddings.astype(np.float32), copy=False)
    if (width := vectors.shape[1]) > MAX_WIDTH:  # a count sketch preserves inner products
        vectors *= np.random.RandomState(0).choice([-1, 1], width)  # this stream never changes
        vectors = np.add.reduceat(vectors, np.arange(MAX_WIDTH) * width // MAX_WIDTH, axis=1)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _find_nearest(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean distance to its nearest columns, and their indices."""
    count = int(np.clip(distances.shape[1] // 20, 1, NEIGHBOUR_COUNT))
    indices = np.argpartition(distances, count - 1, axis=1)[:, :count]
    return np.take_along_axis(distances, indices, axis=1).mean(axis=1).clip(MIN_DISTANCE), indices


def _scale_by_radii(distances: np.ndarray, neighbour_radii: np.ndarray) -> np.ndarray:
    return distances / np.sqrt(neighbour_radii.mean(axis=1))
