"""The interface to a source's images, independent of how they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainshed.datasets.labels import Annotation
from trainshed.datasets.schema import MAX_WHITE_LEVEL
from trainshed.datasets.snapshots.summary import Note
from trainshed.modalities.image.decode import UNKNOWN_WHITE_LEVEL, Shape, select_white_level


class ReadFailure(NamedTuple):
    """The reason why an input could not be read."""

    reason: str
    is_non_image: bool = False
    """Neither the content nor the suffix is an image's, for example a README."""
    is_permanent: bool = True
    """The same file would fail again in the same way, so the failure can be cached."""


@dataclass
class DecodedBatch:
    """The result of reading a batch of inputs."""

    outcomes: dict[int, bytes | ReadFailure]
    """Maps each input index to its content id or its failure."""
    fingerprints: np.ndarray
    thumbnails: np.ndarray
    pixels: dict[Shape, np.ndarray] = field(default_factory=dict)
    """uint8, shape (decoded_count, height, width, channels); aligned with `fingerprints`."""
    needs_white_level: bool = False
    """Whether a 16-bit image was scaled by its own maximum, for lack of a white level."""


class ImageCollection(ABC):
    names: list[str]
    version_stamps: list[int] | None = None
    """One integer per input that changes when the input does. If None, every input is read."""
    notes: Sequence[Note] = ()
    """How the source was read."""
    white_level: int = MAX_WHITE_LEVEL
    """The white level that `read_batches` uses to scale 16-bit images, and sets if unknown."""

    @abstractmethod
    def estimate_typical_shape(self) -> Shape | None:
        """Return a sample's median (height, width, channels), or None if no image is readable.

        The channel count is 1 if all sampled images are greyscale.
        """

    @abstractmethod
    def find_max_16bit_value(self) -> float:
        """Return the maximum value in the 16-bit images, or 0 if there are none.

        Any value that needs all 16 bits may be returned in place of the true maximum.
        """

    @abstractmethod
    def read_batches(
        self, indices: Sequence[int], shapes: Collection[Shape], skip_ids: Container[bytes]
    ) -> Iterator[DecodedBatch]:
        """Yield the inputs at `indices` in order. Content in `skip_ids` is not decoded."""

    @abstractmethod
    def read_content(self, index: int) -> bytes:
        """Return an input as an image file; raise `UnreadableImageError` if it cannot be read."""

    @abstractmethod
    def get_annotations(self, indices: Sequence[int]) -> list[Annotation | None]:
        """Return the annotations at `indices`, treating those inputs as the whole data set."""

    def infer_white_level(self) -> int:
        """Return the lowest standard white level that covers the maximum 16-bit value."""
        max_value = self.find_max_16bit_value()
        return select_white_level(max_value) if max_value else UNKNOWN_WHITE_LEVEL

    def get_expected_image_indices(self) -> Sequence[int]:
        """Return the indices of the inputs that are presumed to be images, without reading any."""
        return range(len(self.names))
