import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images
from threadpoolctl import threadpool_limits

from tests.modalities.image.factories import (
    encode_image,
    generate_camera_frames,
    make_near_duplicate,
    make_png,
)
from trainshed.datasets.splits.components import find_components
from trainshed.modalities.image.duplicates import fingerprints, neighbours
from trainshed.modalities.image.duplicates.detection import find_duplicates
from trainshed.modalities.image.pillow_io import open_image

RANDOM_SIZES = np.random.default_rng(0).integers(40, 90, (300, 2)).tolist()


def find_duplicate_sets(contents):
    records, thumbnails = zip(
        *(
            fingerprints.fingerprint_image(b"", open_image(encoded_image))
            for encoded_image in contents
        ),
        strict=True,
    )
    pairs = find_duplicates(
        np.array(list(records), fingerprints.FINGERPRINT_DTYPE), np.array(thumbnails)
    )
    return find_components(len(contents), pairs)


def generate_photos():
    """Yield overlapping crops of two photographs."""
    for image in map(Image.fromarray, load_sample_images().images):
        for left in range(0, 480, 40):
            for top in range(0, 300, 40):
                yield encode_image(
                    image.crop((left, top, left + 160, top + 120)), "JPEG", quality=92
                )


def generate_speckles():
    """Yield single-colour images with Gaussian noise."""
    random = np.random.default_rng(0)
    for size in RANDOM_SIZES:
        noisy = random.normal((180, 60, 60), 20, (*size, 3)).clip(0, 255)
        yield encode_image(Image.fromarray(noisy.astype(np.uint8)), compress_level=0)


def generate_digits():
    for values in load_digits().images:
        yield encode_image(Image.fromarray((values * 15).astype(np.uint8)).resize((28, 28)))


IMAGE_GENERATORS = {
    "photos": generate_photos,
    "digits": generate_digits,
    "shapes": lambda: (make_png(number) for number in range(400)),
    "camera": lambda: generate_camera_frames(400),
    "noiseless camera": lambda: generate_camera_frames(400, (96, 96), 5, noise=0),
    "camera, as JPEG": lambda: generate_camera_frames(200, (320, 240), 8, format="JPEG"),
}


@pytest.mark.parametrize("name", IMAGE_GENERATORS)
def test_detects_injected_duplicates_without_false_positives(name):
    originals = list(dict.fromkeys(IMAGE_GENERATORS[name]()))
    set_ids = find_duplicate_sets(
        originals + [make_near_duplicate(content) for content in originals[:100]]
    )
    original_ids = set_ids[: len(originals)]
    assert np.mean(np.bincount(original_ids)[original_ids] > 1) < 0.01
    assert np.mean(set_ids[len(originals) :] == original_ids[:100]) >= 0.95


def index_by_mark_position(frames, scale):
    grey = np.array(
        [Image.open(io.BytesIO(encoded_image)).convert("L") for encoded_image in frames]
    )
    marked = np.abs(grey - np.median(grey[:15], 0)) > 40
    return dict(
        zip(
            (tuple(scale * np.argwhere(encoded_image)[0]) for encoded_image in marked),
            frames,
            strict=True,
        )
    )


def test_camera_frames_at_two_resolutions_are_distinct():
    large, small = [*generate_camera_frames(400)], [*generate_camera_frames(200, (80, 60), 3)]
    # One frame per mark position.
    frames = list((index_by_mark_position(large, 1) | index_by_mark_position(small, 2)).values())
    frames.sort(key=len, reverse=True)
    lossless = [
        encode_image(Image.open(io.BytesIO(encoded_image)).resize((64, 48)))
        for encoded_image in frames[100:120]
    ]
    set_ids = find_duplicate_sets(
        frames + [make_near_duplicate(content) for content in frames[:100]] + lossless
    )
    original_ids = set_ids[: len(frames)]
    assert np.mean(np.bincount(original_ids)[original_ids] > 1) < 0.01
    assert np.mean(set_ids[len(frames) :] == original_ids[:120]) >= 0.98


def resize_randomly(contents):
    for content, size in zip(contents, RANDOM_SIZES, strict=False):
        yield encode_image(Image.open(io.BytesIO(content)).resize(size))


@pytest.mark.parametrize(
    "contents",
    [
        generate_speckles,
        lambda: resize_randomly(generate_digits()),
        lambda: generate_camera_frames(300, mark_size=0),
        lambda: generate_camera_frames(30, (1000, 750), 3, noise=0, format="BMP"),
        lambda: (
            encode_image(Image.new("RGB", (32, 32), (200, level, 50))) for level in range(100)
        ),
    ],
    ids=["speckles of many sizes", "digits of many sizes", "noise alone", "a tiny mark", "flat"],
)
def test_similar_images_are_distinct(contents):
    set_ids = find_duplicate_sets(list(dict.fromkeys(contents())))
    assert np.mean(np.bincount(set_ids)[set_ids] > 1) < 0.01


def test_detects_common_reencodings():
    originals = list(generate_photos())[::3]
    image = Image.open(io.BytesIO(originals[10]))
    exif = Image.Exif()
    exif[0x0112] = 6
    versions = [
        originals[10] + b"trailing bytes",
        encode_image(image),
        encode_image(image, "JPEG", quality=92),
        encode_image(image, "JPEG", quality=30),
        encode_image(image, "WEBP"),
        encode_image(image.resize((400, 300)), "JPEG"),
        encode_image(image.resize((64, 64)), "JPEG"),
        encode_image(image.rotate(90, expand=True), "JPEG", exif=exif),
    ]
    assert find_duplicate_sets(originals + versions).tolist() == [*range(len(originals)), *[10] * 8]


def test_recoloured_image_is_not_a_duplicate():
    grey = Image.open(io.BytesIO(next(generate_photos()))).convert("L")
    luma, flat = grey.point(lambda level: 60 + level // 2), Image.new("L", grey.size, 128)
    chromas = [Image.new("L", grey.size, level) for level in (100, 156)]
    images = [Image.merge("YCbCr", (luma, chroma, flat)).convert("RGB") for chroma in chromas]
    assert find_duplicate_sets([encode_image(image) for image in images]).tolist() == [0, 1]


def test_comparison_count_is_linear_in_image_count(monkeypatch):
    sizes = []

    def record_size(points, original=neighbours._compute_pairwise_distances):
        sizes.append(len(points))
        return original(points)

    monkeypatch.setattr(neighbours, "_compute_pairwise_distances", record_size)
    points = np.random.default_rng(0).integers(0, 256, (20_000, 64), np.uint8)
    points[:5000] = 0  # no pivot can separate these
    points[-100:] = points[5000:5100] ^ 1
    with threadpool_limits(1, "blas"):  # as in `find_duplicates`
        result = neighbours.find_neighbours(points, np.zeros(len(points), np.int32))
    assert result.peers.rows[-100:, 0].tolist() == list(range(5000, 5100))
    assert np.square(sizes).sum() < len(points) * neighbours.TREE_COUNT * neighbours.LEAF_SIZE
