"""Image loading and resizing with Pillow. The public entry point is `decode_image`."""

import io
import re
import threading
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from trainshed.datasets.io.errors import NotAnImageError, UnreadableImageError
from trainshed.datasets.limits import MAX_PIXELS
from trainshed.datasets.schema import MAX_WHITE_LEVEL
from trainshed.modalities.image.decode import (
    UNKNOWN_WHITE_LEVEL,
    WHITE_LEVELS,
    Shape,
    select_white_level,
)

pillow_heif.register_heif_opener(thumbnails=False)
# Pillow warns about metadata, which is unused, and large images, which MAX_PIXELS limits.
warnings.filterwarnings("ignore", module=r"PIL\.")

# An allowlist, because some of Pillow's other readers start subprocesses.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "HEIF", "AVIF", "PPM")
JPEG_SIGNATURE = b"\xff\xd8\xff"
LOSSY_FORMATS = {"GIF", "WEBP", "HEIF", "AVIF"}
LOSSY_QUANTISER_STEP = 16
DRAFT_SIDE = 224
LARGE_IMAGE_PIXELS = 16_000_000
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
COLOUR_16_BIT_PATTERN = re.compile(r"(RGB.?|LA);16[BLN]")
"""Raw modes for which Pillow returns only the high 8 bits."""
TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"

_large_image_lock = threading.Lock()


@dataclass(frozen=True)
class DecodedImage:
    image: Image.Image
    """Mode L or RGB, before EXIF orientation. A large JPEG is at 1/2, 1/4 or 1/8 scale."""
    box: tuple[float, float, float, float]
    """The valid region of `image`: a reduced JPEG is rounded up to whole pixels."""
    orientation: int
    size: tuple[int, int]
    """The original height and width, after EXIF orientation."""
    quantiser_step: int
    """Compression strength: a JPEG's low-frequency quantiser step, 0 if lossless."""
    peak: float = 0
    """The original's largest value, if it has more than eight bits."""

    @property
    def channels(self) -> int:
        return len(self.image.getbands())

    def reduce_by(self, factor: int) -> Self:
        """Downscale by averaging `factor` × `factor` blocks, which is fast."""
        if factor < 2:
            return self
        box = (0, 0, self.box[2] / factor, self.box[3] / factor)
        return replace(self, image=self.image.reduce(factor), box=box)

    def reduce_for_side(self, side: int) -> Self:
        """Downscale as far as possible without losing detail at an output side of `side`."""
        return self.reduce_by(min(self.image.size) // (4 * side))

    def to_array(self, shape: Shape) -> np.ndarray:
        """Resize and orient to a uint8 array of `shape` (height, width, channels)."""
        height, width, channels = shape
        size = (
            (height, width) if self.orientation in AXIS_SWAPPING_ORIENTATIONS else (width, height)
        )
        image = self.image.resize(size, Image.Resampling.BILINEAR, self.box)
        if self.orientation in EXIF_TRANSPOSES:  # after resizing, when it costs least
            image = image.transpose(EXIF_TRANSPOSES[self.orientation])
        return np.asarray(_convert_channels(image, channels)).reshape(shape)


def get_draft_side(shape: Shape) -> int:
    """Return the minimum JPEG decode side. Common shapes share it, and so share one decode."""
    return max(DRAFT_SIDE, *shape[:2])


def open_image(
    content: bytes, side: int = DRAFT_SIDE, white_level: int = MAX_WHITE_LEVEL
) -> DecodedImage:
    return open_image_at_sides(content, [side], white_level)[0]


def open_image_at_sides(
    content: bytes, sides: Sequence[int], white_level: int
) -> list[DecodedImage]:
    """Return one image per entry of `sides`. Only a JPEG is decoded again for each."""
    if not content:
        raise NotAnImageError("the file is empty")
    if len(sides) > 1 and content.startswith(JPEG_SIGNATURE):
        return [open_image(content, side, white_level) for side in sides]
    try:
        return _load_image(Image.open(io.BytesIO(content), formats=FORMATS), sides, white_level)
    except (UnreadableImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(TOO_LARGE_MESSAGE) from error
    except UnidentifiedImageError as error:
        raise NotAnImageError("not an image, or its start is damaged") from error
    except Exception as error:  # each Pillow reader raises different exception types
        raise UnreadableImageError(f"truncated or damaged ({str(error).strip()})") from error


def scale_to_uint8(values: np.ndarray, white_level: float) -> np.ndarray:
    """Map the range [0, `white_level`] to uint8, keeping the shape. NaN becomes 0."""
    scaled = np.nan_to_num(values.astype(np.float32), copy=False)
    scaled *= 255 / white_level
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)


def infer_float_white_level(max_value: float, white_level: int = MAX_WHITE_LEVEL) -> int | None:
    """Return 1 or 255 if `max_value` fits that range, allowing for resampling overshoot.

    Return None otherwise, and always in a 12-bit project, where such values are a dark frame.
    """
    if white_level == WHITE_LEVELS[1]:
        return None
    return 1 if max_value < 2 else 255 if max_value < 320 else None


def check_peak(peak: float, white_level: int) -> None:
    if peak > white_level:
        raise UnreadableImageError(
            f"its values reach {peak:,.0f}, above the project's white level of {white_level:,}; "
            "scale it down" + ", or train under another project name" * (peak <= MAX_WHITE_LEVEL)
        )


def resize_arrays(images: np.ndarray, shape: Shape) -> np.ndarray:
    """Resize (n, h, w, c) uint8 images to (n, *shape), exactly as `decode_image` would."""
    if images.shape[1:] == shape:
        return images
    height, width = images.shape[1:3]
    decoded_images = (
        DecodedImage(_array_to_image(item), (0, 0, width, height), 1, (height, width), 0)
        for item in images
    )
    return np.array(
        [item.reduce_for_side(get_draft_side(shape)).to_array(shape) for item in decoded_images]
    )


def resize_arrays_fast(images: np.ndarray, shape: Shape) -> np.ndarray:
    """Resize like `resize_arrays` up to rounding, but faster: one tiled image per axis."""
    count, old_height, old_width, channels = images.shape
    height, width, _ = shape
    stacked = _convert_channels(_array_to_image(images.reshape(-1, old_width, channels)), shape[2])
    stacked = stacked.resize((width, stacked.height), Image.Resampling.BILINEAR)
    images = np.asarray(stacked).reshape(count, old_height, width, shape[2])
    tiled = _array_to_image(images.swapaxes(0, 1).reshape(old_height, -1, shape[2]))
    tiled = tiled.resize((tiled.width, height), Image.Resampling.BILINEAR)
    return np.asarray(tiled).reshape(height, count, width, shape[2]).swapaxes(0, 1)


def _load_image(
    image: ImageFile.ImageFile, sides: Sequence[int], white_level: int
) -> list[DecodedImage]:
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(f"{image.width}×{image.height}, {TOO_LARGE_MESSAGE}")
    size, quantiser_step = image.size, _estimate_quantiser_step(image)
    is_16_bit_colour = COLOUR_16_BIT_PATTERN.search(str(image.tile[:1]))
    if is_16_bit_colour and white_level not in (MAX_WHITE_LEVEL, UNKNOWN_WHITE_LEVEL):
        raise UnreadableImageError(
            "colour that fills only 12 of 16 bits cannot be read; save it in 8 bits"
        )
    drafted = image.draft(None, (sides[0], sides[0])) if image.format in ("JPEG", "MPO") else None
    with _large_image_lock if image.width * image.height > LARGE_IMAGE_PIXELS else nullcontext():
        image.load()
        # Read after loading, because the TIFF and HEIF readers apply the orientation themselves.
        orientation = _read_orientation(image)
        width, height = size if drafted else image.size
        box = drafted[1] if drafted else (0, 0, *image.size)
        upright = (width, height) if orientation in AXIS_SWAPPING_ORIENTATIONS else (height, width)
        flattened, peak = (
            _scale_to_8_bits(image, white_level)
            if image.mode[0] in "IF"
            else (_flatten_image(image), 0)
        )
        if is_16_bit_colour:
            peak = 256 * int(np.max(np.asarray(flattened))) + 255
        decoded = DecodedImage(flattened, box, orientation, upright, quantiser_step, peak)
        return [decoded.reduce_for_side(side) for side in sides]


def _read_orientation(image: Image.Image) -> int:
    with suppress(Exception):  # corrupt metadata does not affect the pixels
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in EXIF_TRANSPOSES:
            return int(orientation)
    return 1


def _estimate_quantiser_step(image: Image.Image) -> int:
    if table := getattr(image, "quantization", {}).get(0):
        return min(255, round(sum(table[0:3] + table[8:11] + table[16:19]) / 9))
    compressed = "jpeg" in str(image.info.get("compression"))
    return (
        LOSSY_QUANTISER_STEP
        if image.format in LOSSY_FORMATS or image.mode == "P" or compressed
        else 0
    )


def _scale_to_8_bits(image: Image.Image, white_level: int) -> tuple[Image.Image, float]:
    """Convert high-bit-depth grey to 8 bits; return the image and its original maximum."""
    values = np.asarray(image)
    transparent = values == image.info.get("transparency", np.nan)
    peak = float(np.nanmax(values, where=~transparent, initial=0))
    # Beyond resampling overshoot.
    if (lowest := np.nanmin(values, initial=0)) < -peak / 10:
        raise UnreadableImageError(
            f"its minimum value is {lowest:g}; shift the values so that black is 0"
        )
    if image.mode == "F" and (float_white_level := infer_float_white_level(peak, white_level)):
        white_level, peak = float_white_level, 0
    white_level = white_level or select_white_level(peak)
    check_peak(peak, white_level)
    grey = scale_to_uint8(values, white_level)
    grey[transparent] = 255
    return Image.fromarray(grey), peak


def _flatten_image(image: Image.Image) -> Image.Image:
    """Convert to 8-bit grey or RGB, compositing transparent pixels on white."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        layer = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
        background = Image.new(mode, image.size, "white")
        background.paste(layer, mask=layer)
        return background
    return image if image.mode == mode else image.convert(mode)


def _convert_channels(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _array_to_image(array: np.ndarray) -> Image.Image:
    return Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
