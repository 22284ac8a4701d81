"""White level detection: cameras store 8 or 12 bits in 16-bit files."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.modalities.image.factories import (
    encode_image,
    get_skip_reasons,
    make_png_chunk,
    write_files,
)
from trainshed.common.errors import InputError
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.datasets.labels import SPLITS
from trainshed.modalities.image.decode import decode_image
from trainshed.modalities.image.readers import image_files
from trainshed.modalities.snapshotting import open_snapshot

LEVELS = np.random.default_rng(0).integers(0, 256, (20, 8, 8))
LEVELS[:5] //= 32  # dark frames


def make_16_bit_images(white_level):
    return np.round(LEVELS * (white_level / 255)).astype(np.uint16)


def make_image_files(images, encode=lambda image: encode_image(Image.fromarray(image))):
    return {f"{'ab'[n % 2]}/{n}.png": encode(image) for n, image in enumerate(images)}


def assert_expected_grey_levels(snapshot):
    numbers = [int("".join(filter(str.isdigit, x))) for x in snapshot.get_examples("train").inputs]
    assert np.array_equal(snapshot.get_pixels("train")[:][..., 0], LEVELS[numbers])


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_all_bit_depths_decode_equally_in_training_and_prediction(
    make_snapshot, source, store, white
):
    snapshot = open_snapshot(
        store,
        "test",
        make_snapshot(write_files(source, make_image_files(make_16_bit_images(white)))).id,
    )
    assert snapshot.white_level == white
    assert_expected_grey_levels(snapshot)
    dark = decode_image((source / "a/0.png").read_bytes(), (8, 8, 1), snapshot.white_level)
    assert np.array_equal(dark[..., 0], LEVELS[0])


def test_white_level_includes_images_outside_sample(make_snapshot, source, monkeypatch):
    monkeypatch.setattr(image_files, "SAMPLE_SIZE", 1)
    assert (
        make_snapshot(write_files(source, make_image_files(make_16_bit_images(65535)))).white_level
        == 65535
    )


def test_unlabelled_file_does_not_set_white_level(make_snapshot, source):
    stray = {"0-calibration.png": make_image_files(make_16_bit_images(65535))["a/10.png"]}
    assert_expected_grey_levels(
        make_snapshot(write_files(source, make_image_files(make_16_bit_images(4095)) | stray))
    )


def test_dark_float_frames_use_12_bit_white_level(make_snapshot, source, tmp_path):
    floats = make_16_bit_images(4095).astype(np.float32)
    tiffs = make_image_files(floats, lambda image: encode_image(Image.fromarray(image), "TIFF"))
    assert_expected_grey_levels(make_snapshot(write_files(source, tiffs)))

    labels = np.arange(20) % 2
    parts = {"x_test": floats[:5], "y_test": labels[:5], "y_train": labels[5:]}
    np.savez(tmp_path / "a.npz", x_train=floats[5:], **parts)
    assert (
        make_snapshot(tmp_path / "a.npz", "arrays").get_pixels("test")[:].max() == LEVELS[:5].max()
    )


def test_white_level_is_fixed_and_out_of_range_values_are_rejected(make_snapshot, source):
    make_snapshot(write_files(source, make_image_files(make_16_bit_images(4095))))
    later = make_snapshot(
        write_files(
            source, {"a/bright.png": make_image_files(make_16_bit_images(65535))["a/10.png"]}
        )
    )
    assert "the project's white level of 4,095" in get_skip_reasons(later)["a/bright.png"]
    assert_expected_grey_levels(later)
    with pytest.raises(UnreadableImageError, match=r"reach 70,000.*scale it down$"):
        decode_image(encode_image(Image.new("I", (8, 8), 70_000), "TIFF"), (8, 8, 1))
    with pytest.raises(UnreadableImageError, match="minimum value is -1000"):
        decode_image(encode_image(Image.new("I", (8, 8), -1000), "TIFF"), (8, 8, 1))


def encode_16_bit_colour_png(grey):
    """Pillow cannot write 16 bits of colour."""
    lines = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in grey)
    header = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0)
    chunks = map(make_png_chunk, (header, b"IDAT" + zlib.compress(lines), b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def test_16_bit_colour_is_read_and_12_bit_colour_is_rejected(make_snapshot, source):
    assert_expected_grey_levels(
        make_snapshot(
            write_files(
                source, make_image_files(make_16_bit_images(65535), encode_16_bit_colour_png)
            )
        )
    )
    with pytest.raises(InputError, match="only 12 of 16 bits"):
        make_snapshot(
            write_files(
                source, make_image_files(make_16_bit_images(4095), encode_16_bit_colour_png)
            ),
            "other",
        )


def test_white_level_applies_to_arrays(make_snapshot, tmp_path):
    np.savez(tmp_path / "a.npz", x=make_16_bit_images(4095), y=np.arange(20) % 2)
    assert_expected_grey_levels(make_snapshot(tmp_path / "a.npz"))
    np.savez(tmp_path / "a.npz", x=make_16_bit_images(65535), y=np.arange(20) % 2)
    with pytest.raises(InputError, match="another project name"):
        make_snapshot(tmp_path / "a.npz")


@pytest.mark.parametrize("white", [4095, 65535])
def test_16_bit_file_in_8_bit_project_keeps_its_brightness(make_snapshot, source, white):
    first = make_snapshot(write_files(source, make_image_files(LEVELS.astype(np.uint8))))
    levels = np.linspace(0, 200, 64).round().reshape(8, 8)
    Image.fromarray((levels * white / 255).round().astype(np.uint16)).save(source / "a/deep.png")

    second = make_snapshot()

    predicted = decode_image((source / "a/deep.png").read_bytes(), (8, 8, 1), first.white_level)
    stored = np.concatenate([second.get_pixels(split)[:] for split in SPLITS])
    assert np.array_equal(predicted[..., 0], levels)
    assert (stored == predicted).all(axis=(1, 2, 3)).any()


def test_16_bit_files_added_later_share_one_white_level(make_snapshot, source):
    make_snapshot(write_files(source, make_image_files(LEVELS.astype(np.uint8))))
    for index, image in enumerate(make_16_bit_images(65535)):
        Image.fromarray(image.T).save(source / f"a/deep{index}.png")
    assert make_snapshot().white_level == 65535
