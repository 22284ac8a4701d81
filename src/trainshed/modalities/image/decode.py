"""The image decoder shared by training and prediction."""

from typing import TYPE_CHECKING, Any

from trainshed.datasets.schema import MAX_WHITE_LEVEL

if TYPE_CHECKING:
    import numpy as np

DECODER_VERSION = 1
"""Increment, with `STAMP_VERSION`, whenever the same file would decode to different pixels."""

WHITE_LEVELS = (255, 4095, MAX_WHITE_LEVEL)
"""Possible white levels of a 16-bit file: cameras store 8 or 12 bits without declaring it.

The white level is set per project. Inferring it per image would brighten dark frames.
"""

UNKNOWN_WHITE_LEVEL = 0
"""For a project without 16-bit files. One that is given for prediction implies its own level."""

Shape = tuple[int, int, int]
"""Height, width and channels (1 or 3)."""


def select_white_level(peak: float) -> int:
    """Return the lowest standard white level that covers `peak`."""
    return next((level for level in WHITE_LEVELS if peak <= level), MAX_WHITE_LEVEL)


def decode_image(content: bytes, shape: Shape, white_level: int = MAX_WHITE_LEVEL) -> "np.ndarray":
    """Decode to a uint8 array of `shape`, EXIF-oriented and stretched. Thread-safe."""
    from trainshed.modalities.image import pillow_io  # an unchanged run needs no Pillow

    return pillow_io.open_image(content, pillow_io.get_draft_side(shape), white_level).to_array(
        shape
    )


def describe_preprocessing(white_level: int) -> dict[str, Any]:
    """Describe the steps of `decode_image` for clients that do not install Trainshed."""
    scaling = (
        f"divide by {white_level / 255:.8g}"
        if white_level
        else "take the least of 255, 4095 and 65535 that no pixel exceeds, scale it to 255"
    )
    steps = [
        "open the first frame; side = max(224, height, width) of the input shape",
        "JPEG only: _, box = image.draft(None, (side, side)); otherwise box is the whole image",
        f"16-bit grey: {scaling} and round",
        "paste anything transparent on white; convert to RGB, or to L if grey",
        "if k = min(image.size) // (4 * side) > 1: image.reduce(k), and divide box by k",
        "image.resize(size, BILINEAR, box); swap size's sides if EXIF turns the image a quarter",
        "apply the EXIF orientation",
        "convert to RGB for 3 channels or L for 1; values stay 0 to 255",
    ]
    return {"version": DECODER_VERSION, "library": "Pillow; pillow-heif for HEIC", "steps": steps}
