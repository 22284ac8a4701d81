import io
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

from trainshed.modalities.image.decode import decode_image
from trainshed_jobs.modalities.image.graph_preprocessing import decode_images

SHAPE = (40, 56, 3)


def encode_image(file_format, size=(131, 97), mode="RGB", orientation=None, **options):
    noise = np.random.default_rng(0).integers(256, size=(23, 31, 4), dtype=np.uint8)
    image = Image.fromarray(noise).resize(size, Image.Resampling.NEAREST)
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 16)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Make] = "camera"
        options["exif"][ExifTags.Base.Orientation] = orientation
        options["exif"].endian = "<>"[orientation % 2]
    buffer = io.BytesIO()
    image.convert(mode).save(buffer, file_format, **options)
    return buffer.getvalue()


@cache
def get_decoder(shape, white_level):
    return tf.function(
        lambda contents: decode_images(contents, shape, white_level),
        [tf.TensorSpec((None,), tf.string)],
        autograph=False,
    )


def assert_matches_decoder(content, shape=SHAPE, white_level=4095):
    [actual] = get_decoder(shape, white_level)([content]).numpy()
    differences = np.abs(actual - decode_image(content, shape, white_level))
    assert differences.max() <= 2
    assert differences.mean() < 0.05


@pytest.mark.parametrize(
    ("file_format", "size", "mode"),
    [
        ("JPEG", (131, 97), "RGB"),
        ("JPEG", (97, 131), "RGB"),
        ("JPEG", (19, 23), "L"),
        ("JPEG", (131, 97), "CMYK"),
        ("JPEG", (701, 451), "RGB"),
        ("JPEG", (1803, 1795), "RGB"),
        ("PNG", (1803, 1795), "L"),
        *(("PNG", (131, 97), mode) for mode in ("RGB", "RGBA", "LA", "P", "1", "I;16")),
        ("WEBP", (131, 97), "RGBA"),
        ("BMP", (131, 97), "RGB"),
        ("GIF", (131, 97), "RGB"),
    ],
)
def test_graph_matches_the_training_decoder(file_format, size, mode):
    assert_matches_decoder(encode_image(file_format, size, mode))


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
def test_graph_applies_each_exif_orientation(file_format):
    for orientation in range(1, 10):
        assert_matches_decoder(encode_image(file_format, orientation=orientation))


def test_graph_converts_to_grey_and_infers_an_unknown_white_level():
    for mode in ("RGB", "I;16"):
        assert_matches_decoder(encode_image("PNG", mode=mode), (32, 32, 1), white_level=0)


@pytest.mark.parametrize("content", [b"", b"not an image", encode_image("JPEG")[:900]], ids=len)
def test_graph_rejects_an_unreadable_file(content):
    with pytest.raises(tf.errors.InvalidArgumentError):
        get_decoder(SHAPE, 4095)([content])


@pytest.mark.parametrize("options", [{}, {"transparency": 1}], ids=str)
def test_graph_reads_a_palette_of_two_bits(options):
    buffer = io.BytesIO()
    Image.open(io.BytesIO(encode_image("PNG"))).quantize(4).save(buffer, "PNG", bits=2, **options)
    assert_matches_decoder(buffer.getvalue())
