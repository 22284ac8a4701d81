"""Synthetic test images: all distinct, and easy to classify."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPE_RENDERERS = {
    "disc": lambda pen, box, colour: pen.ellipse(box, fill=colour),
    "square": lambda pen, box, colour: pen.rectangle(box, fill=colour),
    "ring": lambda pen, box, colour: pen.ellipse(box, outline=colour, width=(box[2] - box[0]) // 4),
    "triangle": lambda pen, box, colour: pen.polygon(
        [(box[0], box[3]), (box[2], box[3]), ((box[0] + box[2]) // 2, box[1])], fill=colour
    ),
}
COLOURS = {
    "disc": (230, 60, 60),
    "square": (60, 90, 230),
    "ring": (60, 220, 80),
    "triangle": (235, 220, 60),
}


def draw_shape(class_name, index, size=32, seed=0):
    """Draw the class's shape and colour on noise. Unknown classes get them from a name hash."""
    name_hash = zlib.crc32(class_name.encode())
    rng = np.random.default_rng([seed, name_hash, index])
    height, width = (size, size) if isinstance(size, int) else size
    background = Image.fromarray(rng.integers(0, 110, (6, 6, 3), dtype=np.uint8))
    image = background.resize((width, height), Image.Resampling.BILINEAR)
    side = int(min(height, width) * rng.uniform(0.5, 0.7))
    left, top = (int(rng.integers(0, length - side)) for length in (width, height))
    colour = COLOURS.get(class_name) or np.random.default_rng(name_hash).integers(60, 256, 3)
    shade = tuple(np.clip(colour + rng.integers(-20, 21, 3), 0, 255).tolist())
    renderer = (
        SHAPE_RENDERERS.get(class_name)
        or list(SHAPE_RENDERERS.values())[name_hash % len(SHAPE_RENDERERS)]
    )
    renderer(ImageDraw.Draw(image), (left, top, left + side, top + side), shade)
    return image


def write_shapes(output_directory, classes=("disc", "square"), per_class=40, size=32, seed=0):
    """Write `output_directory/<class>/<seed>-<index>.png`. A new seed or count adds images."""
    for name in classes:
        Path(output_directory, name).mkdir(parents=True, exist_ok=True)
        for index in range(per_class):
            draw_shape(name, index, size, seed).save(
                Path(output_directory, name, f"{seed}-{index:04}.png")
            )
    return Path(output_directory)
