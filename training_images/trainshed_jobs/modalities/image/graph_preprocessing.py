"""The steps of `decode_image` as TensorFlow operations, for exported models.

`prepare_pixels` uses only operations that convert to ONNX.
"""

import numpy as np
import tensorflow as tf

from trainshed.modalities.image.decode import WHITE_LEVELS, Shape
from trainshed.modalities.image.pillow_io import JPEG_SIGNATURE, get_draft_side

PNG_SIGNATURE = b"\x89PNG"
JPEG_RATIOS = (1, 2, 4, 8)
LUMA_WEIGHTS = np.array([19595, 38470, 7471], np.float32).reshape(3, 1, 1) / 2**16
"""Pillow's fixed-point form of ITU-R 601."""
EXIF_MARKERS = ((b"Exif\0\0", 6), (b"eXIf", 4), (b"EXIF", 8))
"""For JPEG, PNG and WebP: the marker, and the distance from it to the TIFF header."""
ORIENTATION_TAG, IFD_ENTRY_SIZE = 274, 12


def prepare_pixels(pixels: tf.Tensor, shape: Shape, scale: tf.Tensor | float = 1.0) -> tf.Tensor:
    """Map float32 (n, any height, any width, 1 to 4 channels), from 0 to 255, to (n, *shape).

    `scale` is (2,): the valid fraction of the height and width, for a JPEG that was reduced.
    """
    height, width, channels = shape
    pixels = _flatten_channels(pixels)
    size = tf.shape(pixels)[1:3]
    factor = tf.maximum(1, tf.reduce_min(size) // (4 * get_draft_side(shape)))
    extents = tf.cast(size, tf.float32) * scale
    rows = tf.transpose(_compute_weights(size[0], extents[0], factor, height))
    columns = _compute_weights(size[1], extents[1], factor, width)
    planes = tf.transpose(pixels, (0, 3, 1, 2))
    # Pillow rounds to 8 bits after each axis, so the order of the axes must be the same as its.
    reductions = (size + factor - 1) // factor - (height, width)
    planes = tf.cond(
        reductions[0] > tf.maximum(0, 2 * reductions[1]),
        lambda: _round(_round(rows @ planes) @ columns),
        lambda: _round(rows @ _round(planes @ columns)),
    )
    if channels == 1:
        planes = _round(tf.reduce_sum(planes * LUMA_WEIGHTS, axis=1, keepdims=True))
    return tf.reshape(tf.transpose(planes, (0, 2, 3, 1)), (-1, *shape))


def decode_images(contents: tf.Tensor, shape: Shape, white_level: int) -> tf.Tensor:
    """Map JPEG, PNG, WebP, GIF or BMP files, string (n,), to float32 (n, *shape)."""

    def decode_file(content: tf.Tensor) -> tf.Tensor:
        def starts_with(signature: bytes) -> tf.Tensor:
            return tf.strings.substr(content, 0, len(signature)) == signature

        data = tf.io.decode_raw(content, tf.uint8)
        pixels, scale = tf.case(
            [
                (starts_with(JPEG_SIGNATURE), lambda: _decode_jpeg(content, get_draft_side(shape))),
                (starts_with(PNG_SIGNATURE), lambda: _decode_png(content, data, white_level)),
            ],
            default=lambda: _decode_other_format(content),
        )
        pixels, orientation = pixels[None], _read_orientation(data)
        height, width, channels = shape
        image = tf.cond(
            orientation >= 5,
            lambda: tf.transpose(
                prepare_pixels(pixels, (width, height, channels), scale)[0], (1, 0, 2)
            ),
            lambda: prepare_pixels(pixels, shape, scale)[0],
        )
        for axis, orientations in enumerate(((3, 4, 7, 8), (2, 3, 6, 7))):
            is_flipped = tf.reduce_any(orientation == orientations)
            image = tf.where(is_flipped, tf.reverse(image, [axis]), image)
        return image

    return tf.map_fn(decode_file, contents, fn_output_signature=tf.TensorSpec(shape))


def _round(values: tf.Tensor) -> tf.Tensor:
    return tf.floor(values + 0.5)


def _flatten_channels(pixels: tf.Tensor) -> tf.Tensor:
    """Map grey or RGB, with or without alpha, to RGB on white."""
    index = tf.shape(pixels)[3] - 1  # more than four channels make the lookup fail
    colour = tf.gather(pixels, tf.gather([[0, 0, 0]] * 2 + [[0, 1, 2]] * 2, index), axis=3)
    transparency = tf.gather([0.0, 1.0, 0.0, 1.0], index) * (1 - pixels[..., -1:] / 255)
    return _round(colour + transparency * (255 - colour))


def _compute_weights(
    length: tf.Tensor, extent: tf.Tensor, factor: tf.Tensor, new_length: int
) -> tf.Tensor:
    """Return the matrix (length, new_length) of Pillow's `reduce(factor)` and bilinear resize."""
    blocks = tf.range(length) // factor
    block_sizes = tf.cast(tf.minimum(factor, length - blocks * factor), tf.float32)
    step = extent / tf.cast(factor, tf.float32) / new_length
    centres = (np.arange(new_length, dtype=np.float32) + 0.5) * step
    distances = tf.abs(tf.cast(blocks, tf.float32)[:, None] + 0.5 - centres)
    weights = tf.nn.relu(1 - distances / tf.maximum(step, 1.0)) / block_sizes[:, None]
    return weights / tf.reduce_sum(weights, axis=0, keepdims=True)


def _decode_jpeg(content: tf.Tensor, side: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Decode at the ratio that Pillow's `draft` selects. Return the pixels and their `scale`."""
    size = tf.image.extract_jpeg_shape(content)[:2]
    index = tf.reduce_sum(tf.cast(tf.reduce_min(size) // side >= JPEG_RATIOS[1:], tf.int32))
    pixels = tf.switch_case(
        index,
        [
            lambda ratio=ratio: tf.io.decode_jpeg(content, 3, ratio, dct_method="INTEGER_ACCURATE")
            for ratio in JPEG_RATIOS
        ],
    )
    scale = size / (tf.gather(JPEG_RATIOS, index) * tf.shape(pixels)[:2])
    return tf.cast(pixels, tf.float32), tf.cast(scale, tf.float32)


def _decode_png(
    content: tf.Tensor, data: tf.Tensor, white_level: int
) -> tuple[tf.Tensor, tf.Tensor]:
    def decode_8_bits() -> tf.Tensor:
        # Below 8 bits a pixel, TensorFlow would add an alpha channel that is almost transparent.
        pixels = tf.cond(
            data[24] < 8, lambda: tf.io.decode_png(content), lambda: tf.io.decode_png(content, 4)
        )
        return tf.cast(pixels, tf.float32)

    def scale_grey() -> tf.Tensor:
        pixels = tf.cast(tf.io.decode_png(content, 4, tf.uint16), tf.float32)
        levels = tf.constant([white_level] if white_level else WHITE_LEVELS, tf.float32)
        peak = tf.reduce_max(pixels[..., 0] * tf.sign(pixels[..., 3]))
        tf.debugging.assert_less_equal(peak, levels[-1], "A pixel exceeds the white level.")
        grey = tf.round(pixels[..., :3] * (255 / tf.reduce_min(levels[levels >= peak])))
        return tf.concat([grey, tf.sign(pixels[..., 3:]) * 255], axis=-1)

    is_16_bit_grey = tf.reduce_all(data[24:26] == (16, 0))  # IHDR's bit depth and colour type
    return tf.cond(is_16_bit_grey, scale_grey, decode_8_bits), tf.ones(2)


def _decode_other_format(content: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.cast(tf.io.decode_image(content, expand_animations=False), tf.float32), tf.ones(2)


def _read_orientation(data: tf.Tensor) -> tf.Tensor:
    """Return the EXIF orientation in a file's bytes, uint8 (length,); 1 if it has none."""

    def read_bytes(offsets: tf.Tensor, count: int) -> tf.Tensor:
        indices = offsets[..., None] + tf.range(count, dtype=tf.int64)
        last = tf.size(data, tf.int64) - 1
        return tf.cast(tf.gather(data, tf.clip_by_value(indices, 0, last)), tf.int64)

    def select_matches(offsets: tf.Tensor, pattern: bytes) -> tf.Tensor:
        is_equal = read_bytes(offsets, len(pattern)) == np.array(list(pattern), np.int64)
        return offsets[tf.reduce_all(is_equal, axis=1)]

    headers = []
    for marker, distance in EXIF_MARKERS:
        offsets = select_matches(tf.where(data == marker[0])[:, 0], marker) + distance
        headers += [select_matches(offsets, header) for header in (b"II*\0", b"MM\0*")]
    offsets = tf.concat(headers, axis=0)

    def read_first_directory() -> tf.Tensor:
        start = tf.reduce_min(offsets)

        def read_integers(offsets: tf.Tensor, count: int) -> tf.Tensor:
            powers = 256 ** np.arange(count, dtype=np.int64)
            powers = tf.where(data[start] == ord("I"), powers, powers[::-1])
            return tf.reduce_sum(read_bytes(offsets, count) * powers, axis=-1)

        directory = start + read_integers(start + 4, 4)
        entries = directory + 2 + IFD_ENTRY_SIZE * tf.range(read_integers(directory, 2))
        values = read_integers(entries[read_integers(entries, 2) == ORIENTATION_TAG] + 8, 2)
        return tf.cast(tf.maximum(tf.reduce_max(values[values <= 8]), 1), tf.int32)

    return tf.cond(tf.size(offsets) > 0, read_first_directory, lambda: tf.constant(1))
