"""Residual difference between two images after accounting for resizing and compression.

Differences are in grey levels of the thumbnails. The tolerances were fitted on duplicates made with
each Pillow filter and with JPEG and WebP; benchmarks/snapshot_copies.py measures them.
"""

import numpy as np

from trainshed.modalities.image.duplicates.fingerprints import GREY_BYTES, THUMBNAIL_SIDE

MIN_BLUR_TEST_SIDE = 24
"""Below this side, content alone changes the detail energy as much as blur does."""


class PairComparison:
    """Compare n image pairs, given (n, 2) fingerprints and (n, 2, bytes) uint8 thumbnails."""

    def __init__(self, fingerprints: np.ndarray, thumbnails: np.ndarray) -> None:
        grey = _extract_grey(thumbnails)
        sizes = np.stack([fingerprints["height"], fingerprints["width"]], axis=-1)
        resized = (sizes[:, 0] != sizes[:, 1]).any(1)
        # The smaller image's pixel height and width, in thumbnail pixels.
        pixel_size = THUMBNAIL_SIDE / sizes.min(1)
        quantiser_step = np.hypot(*fingerprints["step"].T.astype(float))

        # Blur is the only evidence that a lossless duplicate was downscaled and then upscaled.
        detail = sum(np.square(np.diff(grey, 2, axis=axis)).sum((2, 3)) for axis in (2, 3))
        blurred = (
            ~resized
            & (quantiser_step == 0)
            & (np.min(detail, axis=1) < 0.6 * np.max(detail, axis=1))
        )
        blurred &= sizes.min((1, 2)) >= MIN_BLUR_TEST_SIDE
        pixel_size[blurred] *= 2
        quantiser_step[blurred] = 10
        resize_extent = pixel_size * (resized | blurred)[:, None]

        self._vertical_blur, self._horizontal_blur = (
            _build_blur_matrices(np.maximum(0.5, 0.7 * side)) for side in pixel_size.T
        )
        first, second = self._apply_blur(grey).swapaxes(0, 1)
        self._residual = first - second
        gradients = np.gradient((first + second) / 2, axis=(1, 2))
        # Clip the gradient weights so that a moved mark is not fitted as a global translation.
        shift = np.hypot(
            *(self._fit_coefficient(gradient, gradient.clip(-0.3, 0.3)) for gradient in gradients)
        )
        # Resampling filters differ by a subpixel shift and by the amount of blur.
        for axis, gradient in enumerate(gradients):
            self._subtract_component(gradient, 0.5 * resize_extent[:, axis])
            self._subtract_component(
                np.gradient(gradient, axis=axis + 1), 0.4 * resize_extent[:, axis] ** 2
            )

        # Compression adds noise, which the thumbnail averages away in a large image.
        noise = quantiser_step * np.minimum(1, 1.5 * np.sqrt(pixel_size.prod(1)))
        # Resizing adds errors at edges, and in textures too fine for the thumbnail to show.
        max_extent = resize_extent.max(1)
        edges = self._apply_blur(np.hypot(*gradients)[:, None])[:, 0]
        edges += edges.mean((1, 2), keepdims=True)
        base_tolerance = 2 + 1.2 * noise + 20 * np.minimum(max_extent, 0.5)
        tolerance = base_tolerance[:, None, None] + 0.2 * max_extent[:, None, None] * edges
        chroma_difference = np.abs(np.diff(thumbnails[..., GREY_BYTES:].astype(float), axis=1)).max(
            (1, 2)
        )

        residual = np.abs(self._residual)
        self.within_tolerance = (residual <= tolerance).all((1, 2))
        """Bool, shape (n,): whether the residual is within the duplicate tolerance everywhere."""
        self.within_tolerance &= residual.mean((1, 2)) <= tolerance.mean((1, 2)) / 4
        self.within_tolerance &= chroma_difference <= 3 + noise + 14 * max_extent
        self.distance = np.square(residual).sum((1, 2))

        # Only a filter that shifts the image by dropping pixels causes large edge errors.
        edge_tolerance = np.minimum(shift, 0.7 * max_extent) * np.minimum(
            2, 0.7 + quantiser_step / 8
        )
        uniform_tolerance = 0.5 + 0.6 * noise + 4.5 * residual.mean((1, 2))
        self.is_uniform = (
            residual <= uniform_tolerance[:, None, None] + edge_tolerance[:, None, None] * edges
        ).all((1, 2))
        """Bool, shape (n,): a stricter test that no local residual far exceeds the mean."""

    def project_residual(self, originals: np.ndarray, peers: np.ndarray) -> np.ndarray:
        """Project each residual onto the directions from its original to k peers.

        `originals` has shape (n, bytes) and `peers` (n, k, bytes), both uint8. Returns floats of
        shape (n,): 0 at the original and 1 at the peers.
        """
        directions = _extract_grey(peers) - _extract_grey(originals)[:, None]
        # Rounding noise would mask a faint mark.
        directions[np.abs(directions) == 1] = 0
        directions = self._apply_blur(directions)
        dot_product, squared_norm = (
            (self._residual[:, None] * directions).sum((1, 2, 3)),
            np.square(directions).sum((1, 2, 3)),
        )
        return np.divide(
            dot_product, squared_norm, out=np.ones_like(dot_product), where=squared_norm > 0
        )

    def _apply_blur(self, images: np.ndarray) -> np.ndarray:
        return self._vertical_blur[:, None] @ images @ self._horizontal_blur[:, None].swapaxes(2, 3)

    def _subtract_component(self, component: np.ndarray, max_coefficient: np.ndarray) -> None:
        """Subtract the least-squares multiple of `component`, clipped to ±`max_coefficient`."""
        self._residual -= (
            self._fit_coefficient(component, component).clip(-max_coefficient, max_coefficient)[
                :, None, None
            ]
            * component
        )

    def _fit_coefficient(self, component: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (self._residual * weights).sum((1, 2)) / ((component * weights).sum((1, 2)) + 1e-9)


def _extract_grey(thumbnails: np.ndarray) -> np.ndarray:
    return (
        thumbnails[..., :GREY_BYTES]
        .reshape(*thumbnails.shape[:-1], THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        .astype(float)
    )


def _build_blur_matrices(widths: np.ndarray) -> np.ndarray:
    """Return one (side, side) matrix per width that applies a 1-D Gaussian blur."""
    distinct, inverse = np.unique(widths, return_inverse=True)
    offsets = np.subtract.outer(np.arange(THUMBNAIL_SIDE), np.arange(THUMBNAIL_SIDE))
    weights = np.exp(-0.5 * np.square(offsets / distinct[:, None, None]).clip(max=100))
    return (weights / weights.sum(2, keepdims=True))[inverse]
