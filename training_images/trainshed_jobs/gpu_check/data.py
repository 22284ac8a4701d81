"""Generated data sets whose classes overlap: saturated probabilities would hide rounding errors."""

from pathlib import Path

import numpy as np
from PIL import Image

CLASS_COUNT = 3
IMAGE_SIZE = (64, 64)
COLUMN_COUNT = 16


def write_images(output_directory: Path, example_count: int) -> Path:
    """Smooth noise in which the class determines the brightest channel, on average."""
    random = np.random.default_rng(0)
    for index in range(example_count):
        label = index % CLASS_COUNT
        tint = 40 * np.eye(CLASS_COUNT)[label] + random.normal(0, 20, CLASS_COUNT)
        pixels = (random.uniform(40, 180, (8, 8, 3)) + tint).clip(0, 255).astype(np.uint8)
        file = output_directory / f"class_{label}" / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize(IMAGE_SIZE).save(file)
    return output_directory


def write_table(output_file: Path, row_count: int) -> Path:
    """Numeric columns only, because text columns need TensorFlow on either backend."""
    labels = np.arange(row_count) % CLASS_COUNT
    values = np.random.default_rng(0).normal(size=(row_count, COLUMN_COUNT))
    values[np.arange(row_count), labels] += 2
    rows = [[*(f"x{index}" for index in range(COLUMN_COUNT)), "label"]]
    for row, label in zip(values, labels, strict=True):
        rows.append([*(f"{value:.4f}" for value in row), f"class_{label}"])
    output_file.write_text("".join(",".join(row) + "\n" for row in rows))
    return output_file
