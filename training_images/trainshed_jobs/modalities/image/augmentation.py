"""Random transformations of training images.

The host draws the random numbers, so that the seed and the epoch determine them, and reduces them
to small matrices for each image. The device applies those, in the training step only.
"""

from typing import Any

import numpy as np

from trainshed.config.augmentation import Augmentation
from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed_jobs.modalities.image.flip_invariance import detect_flip_invariant_classes
from trainshed_jobs.runtime.backend import keras, ops

LUMA = np.array([0.299, 0.587, 0.114])
MID_GREY = 127.5


class Augmenter:
    def __init__(self, settings: Augmentation, pixels: InputArray, labels: np.ndarray) -> None:
        self._settings, self._shape = settings, pixels.shape[1:]
        auto = settings.flip == "auto"
        self._may_flip = (
            detect_flip_invariant_classes(pixels, labels)[labels]
            if auto
            else np.full(len(labels), settings.flip)
        )

    def wrap_network(self, network: keras.Model) -> keras.Model:
        """Return a model that augments pixels by `sample_parameters`, then calls `network`."""
        channels = self._shape[2]
        shapes = [self._shape, (3, 2), (channels + 1, channels)]
        shapes += [(2,)] if self._settings.cutout else []
        inputs = [keras.Input(shape) for shape in shapes]
        return keras.Model(inputs, network(AugmentationLayer(self._settings)(*inputs)))

    def sample_parameters(
        self, rows: np.ndarray, epoch: int, random: np.random.Generator
    ) -> list[np.ndarray]:
        samples = random.uniform(-1, 1, (9, len(rows)))
        # Flips alternate between epochs, which shows each view sooner than chance would.
        flip_index = (rows + epoch) % 4
        flipped = [
            self._settings.flip_vertical & (flip_index >= 2),
            self._may_flip[rows] & (flip_index % 2 == 1),
        ]
        matrices = [
            self._build_geometry_matrices(np.transpose(flipped), *samples[:5]),
            self._build_colour_matrices(*samples[5:]),
        ]
        if self._settings.cutout:
            matrices.append(random.uniform(0, self._shape[:2], (len(rows), 2)) - 0.5)
        return [matrix.astype(np.float32) for matrix in matrices]

    def _build_geometry_matrices(self, flipped: np.ndarray, *samples: np.ndarray) -> np.ndarray:
        """Shape (count, 3, 2): maps an output (row, column, 1) to an input (row, column)."""
        settings, sides = self._settings, np.array(self._shape[:2])
        angle = np.radians(settings.rotation) * samples[0]
        cos, sin, shear = np.cos(angle), np.sin(angle), settings.shear * samples[1]
        linear = np.array([[cos, sin + shear * cos], [-sin, cos - shear * sin]]).transpose(2, 0, 1)
        linear /= (1 + settings.zoom * samples[2])[:, None, None]
        linear *= np.where(flipped, -1, 1)[:, :, None]
        # Whole pixels, so that a shift alone does not blur.
        shift = np.round(np.transpose(samples[3:]) * settings.shift * sides)
        centre = (sides - 1) / 2
        return np.concatenate([linear, (centre + shift - centre @ linear)[:, None]], axis=1)

    def _build_colour_matrices(self, *samples: np.ndarray) -> np.ndarray:
        """Shape (count, channels + 1, channels): maps an input (*channels, 1) to the output."""
        settings, channels = self._settings, self._shape[2]
        brightness, contrast, saturation, hue = (values[:, None, None] for values in samples)
        mix = np.eye(channels)
        if channels == 3:
            grey = np.outer(LUMA, np.ones(3))
            quarter_turn = np.cross(np.ones(3) / np.sqrt(3), mix) @ (mix - grey)
            angle = 2 * np.pi * settings.hue * hue
            colours = np.cos(angle) * (mix - grey) + np.sin(angle) * quarter_turn
            mix = grey + colours * (1 + settings.saturation * saturation)
        gain, stretch = 1 + settings.brightness * brightness, 1 + settings.contrast * contrast
        offset = np.repeat(gain * (1 - stretch) * MID_GREY, channels, axis=2)
        return np.concatenate([mix * gain * stretch, offset], axis=1)


class AugmentationLayer(keras.Layer):
    """Affine resampling with edge padding, from operations that XLA supports."""

    def __init__(self, settings: Augmentation) -> None:
        super().__init__(dtype="float32")
        # Flips and shifts only move whole pixels, which takes a fraction of the work.
        self._interpolates = bool(settings.rotation or settings.shear or settings.zoom)
        self._cutout = settings.cutout
        self._recolours = any(
            (settings.brightness, settings.contrast, settings.saturation, settings.hue)
        )

    def call(self, pixels: Any, geometry: Any, colour: Any, cutout_centre: Any = None) -> Any:
        _, height, width, channels = pixels.shape
        grid = np.indices((height, width), np.float32).reshape(2, -1).T
        coordinates = ops.matmul(grid, geometry[:, :2]) + geometry[:, 2:]
        y = ops.clip(coordinates[..., :1], 0, height - 1)
        x = ops.clip(coordinates[..., 1:], 0, width - 1)
        image_offsets = ops.arange(ops.shape(pixels)[0], dtype="int32")[:, None] * (height * width)
        flat = ops.reshape(pixels, (-1, channels))

        def gather_pixels(rows: Any, columns: Any, *offsets: int) -> list[Any]:
            first = image_offsets + ops.cast(rows * width + columns, "int32")[..., 0]
            return [ops.take(flat, first + offset, axis=0) for offset in offsets]

        if self._interpolates:
            top, left = ops.minimum(ops.floor(y), height - 2), ops.minimum(ops.floor(x), width - 2)
            a, b, c, d = gather_pixels(top, left, 0, 1, width, width + 1)
            upper, lower = a + (b - a) * (x - left), c + (d - c) * (x - left)
            transformed = upper + (lower - upper) * (y - top)
        else:
            (transformed,) = gather_pixels(ops.round(y), ops.round(x), 0)
        if self._recolours:
            transformed = ops.clip(ops.matmul(transformed, colour[:, :-1]) + colour[:, -1:], 0, 255)
        if self._cutout:
            radii = np.array([height, width], np.float32) * self._cutout / 2
            is_erased = ops.all(ops.abs(cutout_centre[:, None] - grid) < radii, -1, keepdims=True)
            transformed = ops.where(is_erased, MID_GREY, transformed)
        return ops.reshape(transformed, (-1, height, width, channels))

    def compute_output_shape(self, pixels_shape: tuple[int, ...]) -> tuple[int, ...]:
        return pixels_shape
