"""Compute the embeddings on which `benchmarks.review` and `benchmarks.suggest` simulate.

Usage: python -m benchmarks.embedding_sets CACHE BACKBONE SIDE NAME=SOURCE:COUNT...
SOURCE is an .npz file in Keras's layout, or a directory of SPLIT/CLASS/IMAGE files. A random sample
of COUNT images is resized to SIDE pixels and embedded by BACKBONE into
CACHE/NAME-SIDE.npz.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from trainshed.modalities.image.decode import decode_image
from trainshed.recipes.settings import Settings
from trainshed.storage import open_store
from trainshed_jobs.backbones import BackboneBuilder
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import compute_outputs

MIN_WORKING_SIDE = 70


def read_sample(source: Path, count: int, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pixels, labels and splits of a random sample."""
    rng = np.random.default_rng(0)
    if source.suffix == ".npz":
        arrays = dict(np.load(source))
        rows = rng.permutation(len(arrays["x_train"]))[:count]
        images = (Image.fromarray(image).convert("RGB") for image in arrays["x_train"][rows])
        pixels = [np.asarray(image.resize((side, side))) for image in images]
        splits = rng.choice(["train", "validation", "test"], len(rows), p=[0.7, 0.1, 0.2])
        return np.stack(pixels), arrays["y_train"][rows].ravel().astype(str), splits
    files = sorted(source.glob("*/*/*"))
    files = [files[row] for row in rng.permutation(len(files))[:count]]
    pixels = [decode_image(file.read_bytes(), (side, side, 3)) for file in files]
    splits, labels = np.array([file.parts[-3:-1] for file in files]).T
    return np.stack(pixels), labels, splits


def main(cache_directory: Path, backbone_name: str, side: int, specifications: list[str]) -> None:
    settings = Settings.model_construct(
        backbone=backbone_name, working_size=(max(side, MIN_WORKING_SIDE),) * 2
    )
    backbone = BackboneBuilder(open_store(str(cache_directory / "store")), settings)
    inputs = keras.Input((side, side, 3))
    blocks = backbone.build_trunk(inputs, backbone.frozen_block_count)
    model = keras.Model(inputs, backbone.build_pooling(blocks[-1]))
    for specification in specifications:
        name, _, location = specification.partition("=")
        source, _, count = location.rpartition(":")
        pixels, labels, splits = read_sample(Path(source), int(count), side)
        embeddings = compute_outputs(model, pixels)
        file = cache_directory / f"{name}-{side}.npz"
        np.savez(file, embeddings=embeddings, labels=labels, splits=splits)
        print(file, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4:])
