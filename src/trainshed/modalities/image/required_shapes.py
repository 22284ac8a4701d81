"""The shapes at which a snapshot's pixels are stored."""

import math
from collections.abc import Collection
from typing import NamedTuple, Self

from trainshed.config.data import DataSettings
from trainshed.modalities.image.decode import Shape

MIN_DEFAULT_SIDE, MAX_DEFAULT_SIDE = 8, 224
# A multiple of the default backbone's patch, so that its model need not resize again.
DETAIL_STEP, MIN_DETAIL_SIDE, MAX_DETAIL_SIDE = 14, 200, 336
# Storing and embedding more images at that size would take gigabytes and hours.
MAX_DETAIL_IMAGE_COUNT = 5000
# Photos of at least this side lose too much at `MAX_DETAIL_SIDE`, so they get twice that.
MIN_LARGE_PHOTO_SIDE = 4 * MAX_DETAIL_SIDE


def get_default_shape(sampled_shape: Shape | None) -> Shape:
    """Return the sampled shape, clipped to the sides that pretrained backbones accept."""
    *sides, channels = sampled_shape or (MAX_DEFAULT_SIDE, MAX_DEFAULT_SIDE, 3)
    height, width = (min(max(side, MIN_DEFAULT_SIDE), MAX_DEFAULT_SIDE) for side in sides)
    return height, width, channels


def get_detail_size(sampled_shape: Shape | None, image_count: int) -> tuple[int, int] | None:
    """Return the sampled size, at its aspect ratio and at most `MAX_DETAIL_SIDE`² pixels.

    Very large photos get four times as many, if they are at most a quarter as many as the limit.
    Return None if the images are too small to hold more detail, or too many.
    """
    height, width, _ = sampled_shape or (0, 0, 0)
    side = math.sqrt(height * width)
    if side < MIN_DETAIL_SIDE or image_count > MAX_DETAIL_IMAGE_COUNT:
        return None
    is_doubled = side >= MIN_LARGE_PHOTO_SIDE and 4 * image_count <= MAX_DETAIL_IMAGE_COUNT
    scale = min(1, (1 + is_doubled) * MAX_DETAIL_SIDE / side) / DETAIL_STEP
    return DETAIL_STEP * max(1, round(height * scale)), DETAIL_STEP * max(1, round(width * scale))


class RequiredShapes(NamedTuple):
    settings: DataSettings
    sizes: Collection[tuple[int, int]]
    shapes: Collection[Shape]
    needs_detail: bool = False

    def add_detail_size(self, size: tuple[int, int] | None) -> Self:
        return self._replace(sizes={*self.sizes, size}) if size and self.needs_detail else self

    def get_primary_shape(self, default_shape: Shape) -> Shape:
        height, width = self.settings.image_size or default_shape[:2]
        return height, width, {None: default_shape[2], True: 3, False: 1}[self.settings.colour]

    def get_all_shapes(self, default_shape: Shape) -> list[Shape]:
        primary = self.get_primary_shape(default_shape)
        sized = [(height, width, primary[2]) for height, width in self.sizes]
        return sorted({primary, *sized, *self.shapes})
