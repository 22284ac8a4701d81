"""Seeded, learnable benchmark inputs: one small, and three that are large in one dimension."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv
from PIL import Image, ImageChops

from benchmarks.tables import generate_table
from trainshed.common.concurrency import get_cpu_count, map_in_threads

# Without label noise, the recipes would stop early and understate the training time.
LABEL_NOISE_RATE = 0.1
MAX_RENDER_WIDTH = 504
# Sensor noise is most of a photograph's bytes: this much makes 12 megapixels about 3.7 MB.
NOISE_STDDEV = 7


def render_image(pattern_id: int, size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Render stripes determined by `pattern_id`, blended with random low-frequency noise."""
    pattern_rng = np.random.default_rng(pattern_id)
    background, stripe = pattern_rng.uniform(50, 200, 3), pattern_rng.uniform(-60, 60, 3)
    x_frequency, y_frequency = pattern_rng.uniform(-40, 40, 2)
    x, y = (np.linspace(0, 1, side) for side in size)
    wave = np.sin(x_frequency * x + y_frequency * y[:, None] + rng.uniform(0, 2 * np.pi))
    stripes = Image.fromarray((background + wave[..., None] * stripe).clip(0, 255).astype(np.uint8))
    blotches = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
    return Image.blend(stripes, blotches.resize(size, Image.Resampling.BILINEAR), 0.3)


def write_images(
    directory: Path, seed: int, class_count: int, images_per_class: int, size: tuple[int, int]
) -> None:
    factor = max(1, size[0] // MAX_RENDER_WIDTH)
    noise = np.random.default_rng(0).normal(128, NOISE_STDDEV, size[::-1]).astype(np.uint8)
    noise_image = Image.fromarray(noise).convert("RGB")

    def write_class(label: int) -> None:
        (directory / f"kind-{label}").mkdir(parents=True, exist_ok=True)
        for index in range(images_per_class):
            rng = np.random.default_rng([label, index, seed])
            pattern_id = rng.integers(class_count) if rng.random() < LABEL_NOISE_RATE else label
            image = render_image(pattern_id, (size[0] // factor, size[1] // factor), rng)
            image = ImageChops.add(
                image.resize(size, Image.Resampling.NEAREST), noise_image, offset=-128
            )
            image.save(directory / f"kind-{label}" / f"{index}.jpg", quality=90)

    list(map_in_threads(write_class, range(class_count), get_cpu_count()))


def write_table(directory: Path, seed: int, row_count: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(generate_table(row_count, seed=seed), directory / "rows.csv")


class Input(NamedTuple):
    write: Callable[[Path, int], None]
    project_keys: dict
    cheapest_recipe: str


INPUTS = {
    "small": Input(
        partial(write_images, class_count=3, images_per_class=100, size=(500, 375)), {}, "scratch"
    ),
    "rows": Input(partial(write_table, row_count=1_000_000), {"label": "kind"}, "mlp"),
    "photos": Input(
        partial(write_images, class_count=3, images_per_class=100, size=(4032, 3024)), {}, "scratch"
    ),
    "classes": Input(
        partial(write_images, class_count=1000, images_per_class=20, size=(32, 32)),
        {"candidates": [{"recipe": "features", "backbone": "mobilenetv3"}]},
        "features",
    ),
}


def ensure_input(directory: Path, name: str, seed: int = 1) -> Path:
    """Return the input's directory, generating it on first use."""
    if not (path := directory / f"{name}-{seed}").exists():
        INPUTS[name].write(draft := path.with_suffix(".draft"), seed)
        draft.rename(path)
    return path
