"""Source and image builders for snapshot tests."""

import csv
import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.images import draw_shape
from trainshed.datasets.labels import SPLITS


def encode_image(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def make_png_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def make_png(seed, name="disc", size=32):
    return encode_image(draw_shape(name, seed, size))


def make_near_duplicate(content, resample=Image.Resampling.BICUBIC):
    """Re-encode `content` at half size as a JPEG of quality 60."""
    image = Image.open(io.BytesIO(content))
    return encode_image(
        image.resize((image.width // 2, image.height // 2), resample), "JPEG", quality=60
    )


def generate_camera_frames(
    count, size=(160, 120), mark_size=6, noise=2.0, format="PNG", scene=None
):
    """Yield frames of one scene, each with a small dark or bright mark at a random position."""
    random = np.random.default_rng(0)
    scene = scene or Image.fromarray(random.integers(60, 200, (12, 16, 3), np.uint8))
    background = np.asarray(scene.convert("RGB").resize(size), np.float32)
    for _ in range(count):
        frame = background + noise * random.standard_normal((*background.shape[:2], 1), np.float32)
        left, top = (random.integers(side - mark_size) for side in size)
        region = (slice(top, top + mark_size), slice(left, left + mark_size))
        frame[region] = 20 if background[top, left].mean() > 128 else 235
        image = Image.fromarray(frame.clip(0, 255).astype(np.uint8))
        yield encode_image(image, format, quality=90, compress_level=0)


def make_class_files(*names, count=10, prefix="", start=0):
    """Return file contents by path: `count` distinct images in one directory per class."""
    return {
        f"{prefix}{name}/{number}.png": make_png(number, name)
        for name in names or ("disc", "square")
        for number in range(start, start + count)
    }


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def get_assignments(snapshot):
    """Map each input to its label and split."""
    return {
        str(name): (snapshot.classes[label], split)
        for split in SPLITS
        for examples in [snapshot.get_examples(split)]
        for name, label in zip(examples.inputs, examples.labels, strict=True)
    }


def get_splits(snapshot):
    return {name: split for name, (_, split) in get_assignments(snapshot).items()}


def get_first_input(snapshot, split, prefix="disc/"):
    return min(str(name) for name in snapshot.get_examples(split).inputs if prefix in name)


def get_skip_reasons(snapshot):
    return {skipped.input: skipped.reason for skipped in snapshot.summary.skipped}


def read_index_rows(store, snapshot):
    return list(csv.DictReader(io.StringIO(store.read(snapshot.index_key).decode(), newline="")))
