"""Similarity of two thumbnails after affine alignment, independent of illumination.

A warp is a (2, 3) matrix that maps centred (y, x, 1) coordinates to centred (y, x) coordinates.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from trainshed.modalities.image.duplicates.fingerprints import GREY_BYTES, THUMBNAIL_SIDE

CENTRE = (THUMBNAIL_SIDE - 1) / 2
COARSE_BAND, FINE_BAND = (1.0, 3.0), (0.5, 1.2)
"""Gaussian widths, in thumbnail pixels, of the band-pass filters that align and that compare."""
CONTRAST_WIDTH, NOISE_LEVEL = 2.5, 0.5
ITERATION_COUNTS = (4, 2)
DAMPING = 0.02
BACKGROUND_PERCENTILE, FLAT_ENERGY = 35, 0.1


class Similarity(NamedTuple):
    """Floats of shape (n, k), near 1 for a copy."""

    overall: np.ndarray
    """The correlation of fine detail."""
    background: np.ndarray
    """The agreement in the query's lowest-contrast regions; near 1 if both are flat there."""


def extract_grey(thumbnails: np.ndarray) -> np.ndarray:
    """Return float32 (..., side, side) from uint8 (..., THUMBNAIL_BYTES)."""
    shape = (*thumbnails.shape[:-1], THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return thumbnails[..., :GREY_BYTES].reshape(shape).astype(np.float32)


def build_grid(side: int, extent: float) -> np.ndarray:
    """Return float32 (3, side²) homogeneous coordinates that span ±`extent` pixels."""
    axis = np.linspace(-extent, extent, side)
    return np.array([axis.repeat(side), np.tile(axis, side), np.ones(side * side)], np.float32)


@cache
def _build_blur_matrix(width: float) -> np.ndarray:
    offsets = np.subtract.outer(np.arange(THUMBNAIL_SIDE), np.arange(THUMBNAIL_SIDE))
    weights = np.exp(-0.5 * np.square(offsets / width).clip(max=30))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _apply_blur(images: np.ndarray, width: float) -> np.ndarray:
    return _build_blur_matrix(width) @ images @ _build_blur_matrix(width).T


def extract_detail(grey: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    """Band-pass float32 (n, side, side) images, and divide them by their local contrast."""
    detail, contrast = _filter_band(grey, band)
    return detail / contrast


def _filter_band(grey: np.ndarray, band: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the band-passed images and their local root mean square."""
    detail = _apply_blur(grey, band[0]) - _apply_blur(grey, band[1])
    return detail, np.sqrt(_apply_blur(np.square(detail), CONTRAST_WIDTH) + NOISE_LEVEL**2)


def sample_images(images: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Interpolate (n, side, side) `images` bilinearly at centred (n, 2, points) `coordinates`."""
    positions = (coordinates + np.float32(CENTRE)).clip(0, THUMBNAIL_SIDE - 1.001)
    corners = np.floor(positions)
    down, right = (positions - corners).swapaxes(0, 1)
    indices = (corners[:, 0] * THUMBNAIL_SIDE + corners[:, 1]).astype(np.intp)
    indices = indices + np.arange(len(images))[:, None] * THUMBNAIL_SIDE**2
    pixels = images.ravel()
    top, top_right, bottom, bottom_right = (
        pixels[offset:].take(indices) for offset in (0, 1, THUMBNAIL_SIDE, THUMBNAIL_SIDE + 1)
    )
    top += right * (top_right - top)
    bottom += right * (bottom_right - bottom)
    return top + down * (bottom - top)


def compute_aligned_similarity(
    queries: np.ndarray, candidates: np.ndarray, warps: np.ndarray
) -> Similarity:
    """Compare each query with its k candidates, after refining `warps`.

    `queries` is float32 (n, side, side), `candidates` (n, k, side, side) and `warps` (n, k, 2, 3),
    from candidate to query coordinates. Uses inverse compositional Lucas-Kanade iterations.
    """
    shape = warps.shape[:2]
    bottom_rows = np.broadcast_to(np.array([0, 0, 1], np.float32), (*shape, 1, 3))
    inverse = np.linalg.inv(np.concatenate([warps, bottom_rows], 2))[:, :, :2]
    candidates = candidates.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    for band, iteration_count, step in zip(
        (COARSE_BAND, FINE_BAND), ITERATION_COUNTS, (2, 1), strict=True
    ):
        crop = slice(2, THUMBNAIL_SIDE - 2, step)
        grid = build_grid(THUMBNAIL_SIDE, CENTRE).reshape(3, THUMBNAIL_SIDE, -1)[:, crop, crop]
        grid = grid.reshape(3, -1)
        detail, candidate_detail = extract_detail(queries, band), extract_detail(candidates, band)
        template, *gradients = (
            item[:, crop, crop].reshape(len(queries), 1, -1)
            for item in (detail, *np.gradient(detail, axis=(1, 2)))
        )
        jacobian = np.concatenate([gradient * grid for gradient in gradients], 1)
        hessian = jacobian @ jacobian.swapaxes(1, 2)
        hessian += np.eye(6, dtype=np.float32) * (DAMPING * hessian + 1)
        solver = (np.linalg.inv(hessian) @ jacobian).swapaxes(1, 2)
        for iteration in range(iteration_count + (band == FINE_BAND)):
            coordinates = inverse.reshape(-1, 2, 3) @ grid
            overlap = (np.abs(coordinates).max(1) <= CENTRE - 1).reshape(*shape, -1)
            warped = sample_images(candidate_detail, coordinates).reshape(*shape, -1) * overlap
            if iteration < iteration_count:
                update = ((warped - template * overlap) @ solver).reshape(*shape, 2, 3)
                inverse = inverse - inverse[..., :2] @ update
    contrast = _filter_band(queries, FINE_BAND)[1][:, crop, crop].reshape(template.shape)
    is_background = contrast <= np.percentile(contrast, BACKGROUND_PERCENTILE, 2, keepdims=True)
    return _compare_detail(template * overlap, warped, is_background)


def _compare_detail(first: np.ndarray, second: np.ndarray, is_background: np.ndarray) -> Similarity:
    first_energy, second_energy = np.square(first), np.square(second)
    residual = (np.square(first - second) * is_background).sum(2)
    return Similarity(
        (first * second).sum(2) / np.sqrt(first_energy.sum(2) * second_energy.sum(2) + 1),
        1 - residual / ((first_energy + second_energy + FLAT_ENERGY) * is_background).sum(2),
    )
