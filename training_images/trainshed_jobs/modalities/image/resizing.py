"""From a model's input to the size at which its layers work."""

from typing import Any

from trainshed_jobs.runtime.backend import keras


def resize_images(pixels: Any, size: tuple[int, int]) -> Any:
    """Average whole blocks, since interpolation alone would alias, then interpolate the rest."""
    factors = tuple(
        max(1, have // want) for have, want in zip(pixels.shape[1:], size, strict=False)
    )
    if factors != (1, 1):
        pixels = keras.layers.AveragePooling2D(factors, name="shrink")(pixels)
    if pixels.shape[1:3] != size:
        pixels = keras.layers.Resizing(*size, name="resize")(pixels)
    return pixels
