import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.images import draw_shape
from tests.modalities.image.factories import encode_image, make_png_chunk
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.modalities.image.decode import decode_image
from trainshed.modalities.image.pillow_io import open_image_at_sides, resize_arrays

SCENE = draw_shape("triangle", 0, (48, 64))


def compute_mean_error(pixels, image):
    return np.abs(pixels.astype(int) - np.asarray(image)).mean()


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {"quality": 95}),
        ("RGB", "JPEG", {"quality": 95, "progressive": True}),
        ("CMYK", "JPEG", {"quality": 95}),
        ("RGB", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("P", "PNG", {}),
        ("P", "GIF", {}),
        ("RGB", "WEBP", {"quality": 95}),
        ("RGB", "BMP", {}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("RGB", "HEIF", {"quality": 95}),
        ("RGB", "PPM", {}),
    ],
)
def test_all_formats_decode_to_same_pixels(mode, format, options):
    image = SCENE.quantize() if mode == "P" else SCENE.convert(mode)
    pixels = decode_image(encode_image(image, format, **options), (48, 64, 3))
    assert pixels.dtype == np.uint8
    assert compute_mean_error(pixels, SCENE) < 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_image(SCENE, exif=exif))))
    content = encode_image(SCENE, format, exif=exif.tobytes())
    assert compute_mean_error(decode_image(content, (24, 20, 3)), upright.resize((20, 24))) < 6


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bit_values_are_scaled_without_clipping(format):
    values = np.tile(np.array([0, 257, 32896, 65535], np.uint16), (4, 1))
    assert decode_image(encode_image(Image.fromarray(values), format), (4, 4, 1))[
        0
    ].ravel().tolist() == [
        0,
        1,
        128,
        255,
    ]


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparent_pixels_decode_as_white(mode, options):
    assert (decode_image(encode_image(Image.new(mode, (8, 8)), **options), (8, 8, 3)) == 255).all()


@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_large_image_is_downscaled_without_cropping(format):
    large = SCENE.resize((2403, 1801))
    expected = large.resize((64, 40), Image.Resampling.BILINEAR)
    assert compute_mean_error(decode_image(encode_image(large, format), (40, 64, 3)), expected) < 1


@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_multi_size_decode_matches_single_size_decode(format):
    content, sides = encode_image(SCENE.resize((2000, 1800)), format), [224, 300]
    for side, decoded in zip(sides, open_image_at_sides(content, sides, 65535), strict=True):
        assert np.array_equal(decoded.to_array((side, 8, 3)), decode_image(content, (side, 8, 3)))


def make_png_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + make_png_chunk(header) + make_png_chunk(b"IDAT")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encode_image(SCENE, "JPEG")[:-200], "truncated"),
        (encode_image(SCENE)[:-200], "truncated"),
        (make_png_header(12_000), "120 megapixels"),
        (make_png_header(60_000), "120 megapixels"),
    ],
    ids=["empty", "page", "postscript", "cut-jpeg", "cut-png", "large", "vast"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_invalid_file_raises_with_reason(content, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode_image(content, (8, 8, 3))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("shape", [(20, 28, 3), (9, 50, 1), (224, 224, 3), (20, 8, 1)])
def test_array_resize_matches_file_decode(channels, shape):
    images = np.random.default_rng(0).integers(0, 256, (3, 20, 28, channels), np.uint8)
    files = [encode_image(Image.fromarray(image.squeeze())) for image in images]
    assert np.array_equal(
        resize_arrays(images, shape), [decode_image(file, shape) for file in files]
    )
