"""Measure the false-positive rate and the recall of near-duplicate detection.

    python -m benchmarks.snapshot_copies MNIST.npz TRASHNET_DIRECTORY

An injected duplicate is a half-size JPEG of quality 60. It is detected when the snapshot puts it
in its original's group. Fixed-camera frames are generated, on a photo from the directory.
"""

import argparse
import io
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from tests.modalities.image.factories import (
    encode_image,
    generate_camera_frames,
    make_near_duplicate,
    write_files,
)
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.storage import open_store

FILTERS = ("BICUBIC", "BILINEAR", "LANCZOS", "NEAREST")
DUPLICATE_COUNT = 200


def get_groups(source, store):
    settings = DataSettings(data=str(source), image_size=8)
    snapshot = take_snapshot(open_store(str(store)), "bench", settings)
    return {
        name: group
        for examples in map(snapshot.get_examples, SPLITS)
        for name, group in zip(examples.inputs, examples.groups, strict=True)
    }


def print_detection_rates(title, groups, originals, duplicate_pairs):
    sizes = Counter(groups[name] for name in originals if name in groups)
    merged = sum(name not in groups or sizes[groups[name]] > 1 for name in originals)
    rates = [
        f"{name.lower()} {np.mean([groups.get(a, -1) == groups.get(b, -2) for a, b in pairs]):.1%}"
        for name, pairs in duplicate_pairs.items()
    ]
    print(f"{title}: {merged} of {len(originals):,} dropped or merged", end=" ")
    print(f"({merged / len(originals):.2%}); detected: {', '.join(rates)}", flush=True)


def benchmark_files(title, contents):
    originals = {
        f"{index % 2}/{index}": content for index, content in enumerate(dict.fromkeys(contents))
    }
    selected = np.random.default_rng(0).permutation(list(originals))[
        : len(FILTERS) * DUPLICATE_COUNT
    ]
    duplicate_pairs, copies = {}, {}
    for resample, names in zip(FILTERS, np.array_split(selected, len(FILTERS)), strict=True):
        duplicate_pairs[resample] = [(name, f"{name}-copy") for name in names]
        for name, copy in duplicate_pairs[resample]:
            copies[copy] = make_near_duplicate(originals[name], Image.Resampling[resample])
    with tempfile.TemporaryDirectory() as work_directory:
        source = write_files(Path(work_directory, "images"), originals | copies)
        print_detection_rates(
            title, get_groups(source, Path(work_directory, "store")), originals, duplicate_pairs
        )


def benchmark_array(title, images):
    """Upscale each duplicate again, since all images in an array have one size."""
    selected = np.random.default_rng(0).permutation(len(images))[:DUPLICATE_COUNT]
    small = (make_near_duplicate(encode_image(Image.fromarray(images[row]))) for row in selected)
    copies = [np.asarray(Image.open(io.BytesIO(image)).resize(images.shape[1:])) for image in small]
    pairs = [(f"x[{row}]", f"x[{len(images) + index}]") for index, row in enumerate(selected)]
    with tempfile.TemporaryDirectory() as work_directory:
        all_images = np.concatenate([images, copies])
        np.savez(f"{work_directory}/set.npz", x=all_images, y=np.arange(len(all_images)) % 2)
        groups = get_groups(f"{work_directory}/set.npz", f"{work_directory}/store")
    print_detection_rates(
        title, groups, [f"x[{row}]" for row in range(len(images))], {"bicubic": pairs}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("trashnet", type=Path)
    options = parser.parse_args()
    digits = np.concatenate([np.load(options.mnist)[name] for name in ("x_train", "x_test")])
    benchmark_array("MNIST as .npz", digits)
    benchmark_files(
        "MNIST as PNG files", (encode_image(Image.fromarray(image)) for image in digits)
    )
    photos = sorted(options.trashnet.rglob("*.jpg"))
    benchmark_files("TrashNet, its identical pairs once", (file.read_bytes() for file in photos))
    for size, mark_size, noise, format in (
        ((96, 96), 5, 0, "PNG"),
        ((160, 120), 6, 2, "PNG"),
        ((320, 240), 8, 2, "JPEG"),
        ((640, 480), 8, 2, "JPEG"),
    ):
        frames = generate_camera_frames(1000, size, mark_size, noise, format, Image.open(photos[0]))
        benchmark_files(f"camera, {size[0]}×{size[1]} {format}, a mark of {mark_size} px", frames)


if __name__ == "__main__":
    main()
