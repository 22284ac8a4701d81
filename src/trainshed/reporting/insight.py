"""Model explanation images. The jobs compute the arrays, because that requires Keras."""

import math
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from trainshed.reporting.thumbnails import encode_data_uri, encode_thumbnail

HEATMAP_SIZE = 160
# From lowest to highest value: black, purple, orange, pale yellow.
COLOUR_MAP = np.array([[0, 0, 4], [120, 28, 109], [237, 105, 37], [252, 255, 164]])


class LayerSummary(NamedTuple):
    name: str
    kind: str
    shape: tuple[int, ...]
    weights: int
    grid: tuple[int, int] | None
    """Output height and width, if the output is spatial."""


class LayerStage(NamedTuple):
    """Consecutive layers with the same spatial size, drawn as one box in the diagram."""

    shape: tuple[int, ...]
    layers: int
    weights: int

    @property
    def box_size(self) -> tuple[int, int]:
        """(width, height) in pixels: logarithmic in channels, square root of spatial size."""
        *grid, channels = self.shape or (1,)
        height = 8 * math.sqrt(min(max(grid), 256)) if grid else 10
        return round(6 + 5 * math.log2(channels)), round(height)


class ChannelImages(NamedTuple):
    """Images of selected channels of one layer, as data URIs."""

    layer: LayerSummary
    uris: list[str]

    @classmethod
    def from_arrays(cls, layer: LayerSummary, arrays: np.ndarray) -> Self:
        """Encode `arrays`, float (count, height, width) or (count, height, width, channels)."""
        normalised = map(_normalise_contrast, arrays)
        pixels = (
            image if image.ndim == 3 else _apply_colour_map(image) / 255 for image in normalised
        )
        return cls(layer, [encode_thumbnail((255 * image).astype(np.uint8)) for image in pixels])


class GradCamExample(NamedTuple):
    """A Grad-CAM overlay for the predicted class of one image."""

    input: str
    uri: str
    truth: str | None
    predicted: str
    certainty: str
    is_error: bool = False


@dataclass(frozen=True)
class ModelExplanation:
    layers: list[LayerSummary]
    example: str
    """Data URI of the image whose feature maps are shown."""
    feature_maps: list[ChannelImages]
    heatmaps: list[GradCamExample]
    filters: list[ChannelImages] = field(default_factory=list)
    augmented: list[list[str]] = field(default_factory=list)
    """Rows of data URIs: an original image, then its augmented versions."""

    @property
    def stages(self) -> list[LayerStage]:
        last = max((row for row, layer in enumerate(self.layers) if layer.grid), default=-1)
        grid, body = None, []
        for layer in self.layers[: last + 1]:  # a non-spatial layer joins the previous stage
            grid = layer.grid or grid
            body.append((grid, layer))
        head = [(layer.shape[-1:], layer) for layer in self.layers[last + 1 :]]
        stages = []
        for key, members in groupby([*body, *head], key=lambda pair: pair[0]):
            layers = [layer for _, layer in members]
            widths = [layer.shape[-1] for layer in layers if layer.grid]
            shape = (*(key or ()), *widths[-1:])
            stages.append(LayerStage(shape, len(layers), sum(layer.weights for layer in layers)))
        return stages


def render_heatmap_overlay(pixels: np.ndarray, heatmap: np.ndarray) -> str:
    """Overlay `heatmap` on the greyscale image and return a JPEG data URI.

    `pixels` is uint8 (height, width, channels); `heatmap` is a 2-D float array in [0, 1].
    """
    image = Image.fromarray(pixels.mean(axis=2).astype(np.uint8))
    scale = HEATMAP_SIZE / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    grey = np.asarray(image.resize(size, Image.Resampling.BILINEAR))[..., None]
    resized = Image.fromarray(heatmap.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
    alpha = 0.2 + 0.6 * np.sqrt(np.asarray(resized))[..., None]
    blended = (1 - alpha) * grey + alpha * _apply_colour_map(np.asarray(resized))
    return encode_data_uri(Image.fromarray(blended.astype(np.uint8)), "jpeg")


def _normalise_contrast(values: np.ndarray) -> np.ndarray:
    low, high = np.percentile(values, [1, 99])
    return np.clip((values - low) / ((high - low) or 1), 0, 1)


def _apply_colour_map(values: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, 1, len(COLOUR_MAP))
    return np.stack([np.interp(values, stops, channel) for channel in COLOUR_MAP.T], axis=-1)
