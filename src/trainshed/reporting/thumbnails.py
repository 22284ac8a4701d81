"""Example thumbnails, embedded in the report as data URIs."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from trainshed.modalities.image.snapshot import ImageSnapshot

# These limits bound page size and rendering time for any class count.
_THUMBNAIL_SIZE = 128
_MAX_SAMPLES = 400
_MAX_SAMPLES_PER_CLASS = 8
_POOL_PER_CLASS = 40


class Thumbnail(NamedTuple):
    input: str
    uri: str


def sample_class_thumbnails(snapshot: ImageSnapshot) -> dict[str, list[Thumbnail]]:
    """Return thumbnails of a few preprocessed validation examples per class."""
    labels = snapshot.get_examples("validation").labels
    per_class = int(np.clip(_MAX_SAMPLES // len(snapshot.classes), 1, _MAX_SAMPLES_PER_CLASS))
    shuffled = sample_leading_rows(labels)
    rows = np.concatenate([shuffled[labels[shuffled] == i][:per_class] for i in np.unique(labels)])
    rows = rows[:_MAX_SAMPLES]
    samples: dict[str, list[Thumbnail]] = {name: [] for name in snapshot.classes}
    for row, image in zip(rows, load_thumbnails(snapshot, rows), strict=True):
        samples[snapshot.classes[labels[row]]].append(image)
    return samples


def encode_data_uri(image: Image.Image, image_format: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def load_thumbnails(
    snapshot: ImageSnapshot, rows: np.ndarray, split: str = "validation"
) -> list[Thumbnail]:
    inputs, pixels = snapshot.get_examples(split).inputs, snapshot.get_pixels(split)
    return [Thumbnail(str(inputs[row]), encode_thumbnail(pixels[row : row + 1][0])) for row in rows]


def encode_thumbnail(pixels: np.ndarray) -> str:
    """Encode `pixels`, uint8 (height, width, channels), as a downscaled data URI."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.BILINEAR)
    # Small images are displayed enlarged, where JPEG artefacts would dominate.
    return encode_data_uri(image, "png" if max(image.size) <= _THUMBNAIL_SIZE // 2 else "jpeg")


def sample_leading_rows(labels: np.ndarray) -> np.ndarray:
    """Return shuffled indices of each class's first rows; a uniform sample reads every shard."""
    order = np.argsort(labels, kind="stable")
    index_in_class = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return np.random.default_rng(0).permutation(order[index_in_class < _POOL_PER_CLASS])
