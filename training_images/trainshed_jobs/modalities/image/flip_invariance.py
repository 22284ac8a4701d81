"""Detect flip-invariant classes.

Horizontal flips preserve a class's distribution if its flipped images are indistinguishable from
the originals, as with cats, but not with digits, letters or arrows. For each class, a linear
classifier tries to separate the two, on training images only.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from trainshed.datasets.snapshots.snapshot import InputArray

THUMBNAIL_SIZE = 24
PATCH_SIZE = 7
FILTER_COUNT = 48
MAX_IMAGES_PER_CLASS = 200
MIN_IMAGES_PER_CLASS = 8
# If a larger fraction of the classes is asymmetric, the others probably are too, less detectably.
MAX_ASYMMETRIC_FRACTION = 0.2


def detect_flip_invariant_classes(pixels: InputArray, labels: np.ndarray) -> np.ndarray:
    """Return whether each class may be flipped horizontally, as bool (class_count,).

    `pixels` is (n, height, width, channels), and `labels` is int (n,).
    """
    random = np.random.default_rng(0)
    filters = random.normal(size=(PATCH_SIZE * PATCH_SIZE, FILTER_COUNT)).astype(np.float32)
    filters -= filters.mean(axis=0)
    is_invariant = np.zeros(labels.max() + 1, bool)
    tested_labels = np.flatnonzero(np.bincount(labels) >= MIN_IMAGES_PER_CLASS)
    for label in tested_labels:
        rows = np.sort(random.permutation(np.flatnonzero(labels == label))[:MAX_IMAGES_PER_CLASS])
        thumbnails = _create_thumbnails(pixels[rows])
        feature_pairs = zip(
            _extract_features(thumbnails, filters),
            _extract_features(thumbnails[..., ::-1], filters),
            strict=True,
        )
        threshold = min(0.75, 0.5 + 1.7 / np.sqrt(len(rows)))  # 3.4 standard errors
        is_invariant[label] = all(
            _compute_separability(original - flipped) < threshold
            for original, flipped in feature_pairs
        )
    return is_invariant & (
        len(tested_labels) - is_invariant.sum() <= MAX_ASYMMETRIC_FRACTION * len(tested_labels)
    )


def _create_thumbnails(pixels: np.ndarray) -> np.ndarray:
    greys = (Image.fromarray(image.mean(axis=2, dtype=np.float32)) for image in pixels)
    return np.array(
        [grey.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR) for grey in greys]
    )


def _extract_features(images: np.ndarray, filters: np.ndarray) -> list[np.ndarray]:
    """Return the raw pixels, and position-independent extrema of random filter responses."""
    patches = sliding_window_view(images, (PATCH_SIZE, PATCH_SIZE), axis=(1, 2))
    responses = patches.reshape(len(images), -1, PATCH_SIZE * PATCH_SIZE) @ filters
    extrema = np.concatenate([responses.max(axis=1), responses.min(axis=1)], axis=1)
    return [images.reshape(len(images), -1), extrema]


def _compute_separability(differences: np.ndarray) -> float:
    """Return the leave-one-out accuracy of a ridge regression on (original - flipped) features."""
    gram = differences.astype(np.float64) @ differences.T
    inverse = np.linalg.inv(gram + (gram.diagonal().mean() + 1e-6) * np.eye(len(gram)))
    held_out_scores = 1 - inverse.sum(axis=1) / inverse.diagonal()
    return float(np.mean(held_out_scores > 1e-6))
