"""An image model's reference: embeddings of known images, and statistics of their pixels."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.monitoring.features import Feature
from trainshed.monitoring.neighbours import NeighbourIndex, normalise_embeddings
from trainshed.monitoring.reference import (
    EmbedFunction,
    InputReference,
    Inspection,
    count_by_stratum,
    get_strata,
)
from trainshed.problems.model_card import ModelCard

# In order of preference: a model's embeddings of its training images are atypically compact.
SPLITS_BY_PREFERENCE = ("validation", "test", "train")
MIN_REFERENCE_SIZE, MAX_REFERENCE_SIZE, IMAGES_PER_STRATUM = 1024, 4096, 16
FALSE_ALARM_RATE = 0.01
IMAGES_PER_READ = 128
DISTANCE = "embedding distance"
PIXEL_STATISTICS = ("brightness", "contrast", "sharpness", "saturation")


class ImageReference(InputReference):
    """An image is out of distribution if its embedding or a pixel statistic is unusual."""

    uses_embeddings = True

    @classmethod
    def fit(cls, snapshot: ImageSnapshot, card: ModelCard, embed: EmbedFunction) -> Self:
        strata = get_strata(snapshot, SPLITS_BY_PREFERENCE)
        sizes = [len(snapshot.get_examples(split)) for split in SPLITS_BY_PREFERENCE]
        is_selected = select_reference_images(strata, np.repeat(np.arange(len(sizes)), sizes))
        embeddings, statistics, groups = [], [], []
        masks = np.split(is_selected, np.cumsum(sizes)[:-1])
        for split, rows in zip(SPLITS_BY_PREFERENCE, map(np.flatnonzero, masks), strict=True):
            if len(rows):
                pixels = snapshot.get_model_inputs(card, split)
                embeddings.append(embed(split, rows))
                groups.append(snapshot.get_examples(split).groups[rows])
                statistics += [
                    compute_pixel_statistics(pixels[rows[start : start + IMAGES_PER_READ]])
                    for start in range(0, len(rows), IMAGES_PER_READ)
                ]
        return cls.from_embeddings(
            np.vstack(embeddings), np.vstack(statistics), strata[is_selected], np.hstack(groups)
        )

    @classmethod
    def from_embeddings(
        cls, embeddings: np.ndarray, statistics: np.ndarray, strata: np.ndarray, groups: np.ndarray
    ) -> Self:
        index, distances = NeighbourIndex.fit(embeddings, groups)
        bounds = (-np.inf, select_distance_threshold(distances))
        features = [
            Feature.from_numbers(DISTANCE, distances, bounds=bounds, is_one_sided=True),
            *map(Feature.from_numbers, PIXEL_STATISTICS, statistics.T),
        ]
        counts = count_by_stratum(features, [distances, *statistics.T], strata)
        return cls(features, counts, {"vectors": index.vectors, "radii": index.radii})

    def inspect_inputs(self, inputs: Any, embeddings: np.ndarray) -> Inspection:
        columns = [self._index.compute_scores(embeddings), *compute_pixel_statistics(inputs).T]
        is_flagged = np.any(list(map(Feature.find_unknown, self.features, columns)), axis=0)
        return Inspection(is_flagged, list(map(Feature.count_bins, self.features, columns)))

    def compute_vectors(self, inputs: Any, embeddings: np.ndarray) -> np.ndarray:
        return normalise_embeddings(embeddings)

    def describe_feature(self, feature: Feature) -> str:
        is_distance = feature.name == DISTANCE
        return "the embedding's distance to known images" if is_distance else feature.name

    def describe_unknown(self, feature: Feature) -> str:
        return (
            "is too large (out of distribution)"
            if feature.name == DISTANCE
            else "is far out of range"
        )

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex(**self.arrays)


def select_reference_images(strata: np.ndarray, preferences: np.ndarray) -> np.ndarray:
    """Return a mask with equally many of each stratum, and the lowest `preferences` first."""
    shuffled = np.random.default_rng(0).permutation(len(strata))
    order = np.lexsort((shuffled, preferences, strata))
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    size = np.clip(IMAGES_PER_STRATUM * (strata.max() + 1), MIN_REFERENCE_SIZE, MAX_REFERENCE_SIZE)
    return np.isin(np.arange(len(order)), order[np.argsort(ranks, kind="stable")[:size]])


def select_distance_threshold(distances: np.ndarray) -> float:
    """Return the conformal quantile, which a new image exceeds at `FALSE_ALARM_RATE` or less."""
    rank = int(np.ceil((len(distances) + 1) * (1 - FALSE_ALARM_RATE)))
    return float(np.sort(distances)[min(rank, len(distances)) - 1])


def compute_pixel_statistics(images: np.ndarray) -> np.ndarray:
    """Map uint8 (n, height, width, channels) to `PIXEL_STATISTICS`, float32 (n, 4)."""
    # Channels first: NumPy reduces a short last axis slowly. 32 whole rows suffice.
    sampled = images[:, :: max(1, images.shape[1] // 32)]
    channels = np.ascontiguousarray(sampled.transpose(3, 0, 1, 2), np.float32)
    grey, axes = channels.mean(axis=0), (1, 2)
    contrast = grey.std(axis=axes)
    gradient = np.abs(np.diff(grey, axis=2)).sum(axis=axes) / grey[0].size
    saturation = np.ptp(channels, axis=0).mean(axis=axes)
    return np.column_stack([grey.mean(axis=axes), contrast, gradient / (contrast + 1), saturation])
