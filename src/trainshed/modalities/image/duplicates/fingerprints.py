"""Image fingerprints and thumbnails, stored permanently for duplicate detection."""

import hashlib
from dataclasses import replace

import numpy as np

from trainshed.modalities.image.pillow_io import DecodedImage, resize_arrays_fast

THUMBNAIL_SIDE = 32
CHROMA_SIDE = 8
GREY_BYTES = THUMBNAIL_SIDE * THUMBNAIL_SIDE
THUMBNAIL_BYTES = GREY_BYTES + 2 * CHROMA_SIDE * CHROMA_SIDE
UPRIGHT_ORIENTATION = b"\1"
MAX_REDUCTION_FACTOR = 4
"""Box-averaging first saves time. A larger factor would hide a faint mark."""

FINGERPRINT_DTYPE = np.dtype(
    [
        ("id", "S32"),  # hexadecimal hash of the file's bytes
        ("look", "<u8"),  # pixel hash, independent of metadata
        ("height", "<u4"),
        ("width", "<u4"),
        ("channels", "u1"),
        ("step", "u1"),  # quantiser step, 0 if lossless
    ]
)


def compute_content_id(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:32].encode()


def fingerprint_image(content_id: bytes, decoded: DecodedImage) -> tuple[tuple, np.ndarray]:
    """Return a `FINGERPRINT_DTYPE` record and a uint8 thumbnail of shape (THUMBNAIL_BYTES,)."""
    decoded = decoded.reduce_by(
        min(min(decoded.image.size) // (3 * THUMBNAIL_SIDE), MAX_REDUCTION_FACTOR)
    )
    grey, channels = replace(decoded, image=decoded.image.convert("L")), decoded.channels
    colours = decoded.to_array((CHROMA_SIDE, CHROMA_SIDE, channels)).reshape(1, -1, channels)
    [thumbnail] = _build_thumbnails(
        grey.to_array((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 1))[None], colours
    )
    pixel_hash = _hash_pixels(decoded.image.tobytes() + bytes([decoded.orientation]))
    return (content_id, pixel_hash, *decoded.size, channels, decoded.quantiser_step), thumbnail


def fingerprint_arrays(ids: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (n,) fingerprints and (n, THUMBNAIL_BYTES) thumbnails of (n, h, w, c) uint8 images."""
    count, height, width, channels = images.shape
    grey = resize_arrays_fast(images, (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 1))
    colours = resize_arrays_fast(images, (CHROMA_SIDE, CHROMA_SIDE, 3)) if channels == 3 else grey
    thumbnails = _build_thumbnails(grey, colours.reshape(count, -1, channels))
    fingerprints = np.zeros(count, FINGERPRINT_DTYPE)
    fingerprints["id"], fingerprints["channels"] = ids, channels
    fingerprints["height"], fingerprints["width"] = height, width
    fingerprints["look"] = [_hash_pixels(image.tobytes() + UPRIGHT_ORIENTATION) for image in images]
    return fingerprints, thumbnails


def _build_thumbnails(grey: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Pack 32×32 grey levels, then 8×8 values of (R - G) / 2 and (B - G) / 2, offset by 128."""
    thumbnails = np.full((len(grey), THUMBNAIL_BYTES), 128, np.uint8)
    thumbnails[:, :GREY_BYTES] = grey.reshape(len(grey), -1)
    if colours.shape[2] == 3:
        chroma = colours[..., ::2].astype(np.int16) - colours[..., 1:2]
        thumbnails[:, GREY_BYTES:] = (chroma // 2 + 128).reshape(len(grey), -1)
    return thumbnails


def _hash_pixels(pixels: bytes) -> int:
    return int.from_bytes(hashlib.sha256(pixels).digest()[:8], "little")
