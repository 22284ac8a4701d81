"""One model's predictions on one split: the gate's only input from a model."""

import io
from dataclasses import dataclass
from typing import NamedTuple, Self
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

HELD_OUT_SPLITS = ("validation", "test")


class TargetPredictions(NamedTuple):
    """Predictions of one target for one batch."""

    classes: tuple[str, ...]
    """The names of the columns of `probabilities`. Empty if the outputs are no probabilities."""
    labels: np.ndarray
    """The output that an explanation shows, such as the predicted class: int (batch_size,)."""
    probabilities: np.ndarray
    """The model's outputs, float32 (batch_size, output_count)."""
    fields: dict[str, np.ndarray]
    """The leading columns of a prediction file, such as `label` (object) and `confidence`."""

    @property
    def confidence(self) -> np.ndarray:
        return self.fields["confidence"]


@dataclass(frozen=True)
class Predictions:
    """Classes are identified by name, so a true label may be unknown to the model."""

    classes: tuple[str, ...]
    """The names of the model's outputs."""
    examples: np.ndarray
    """Example ids in the snapshot, str (example_count,)."""
    truth: np.ndarray
    """True labels, (example_count,): text, or float64 for a number."""
    predicted: np.ndarray
    """The result of the model's decision rule, in the form of `truth`."""
    probabilities: np.ndarray
    """The model's outputs, float (example_count, output_count), in the order of `classes`."""
    intervals: np.ndarray | None = None
    """The lower and upper bounds of predicted numbers, float (example_count, 2)."""

    def __len__(self) -> int:
        return len(self.examples)

    def compute_accuracy(self) -> float | None:
        """Return the fraction of exactly correct predictions, or None if they are numbers."""
        return None if self.intervals is not None else float(np.mean(self.truth == self.predicted))

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(self.classes, *(column[rows] for column in self._get_arrays().values()))

    def to_bytes(self) -> bytes:
        """Serialise to .npz, compressing only string arrays, which `np.savez` cannot do."""
        buffer = io.BytesIO()
        with ZipFile(buffer, "w", compresslevel=1) as archive:
            for name, array in {"classes": np.array(self.classes), **self._get_arrays()}.items():
                archive.compression = ZIP_DEFLATED if array.dtype.kind == "U" else ZIP_STORED
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        columns = dict(np.load(io.BytesIO(content)))
        return cls(tuple(columns.pop("classes").tolist()), **columns)

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {
            name: value
            for name, value in vars(self).items()
            if name != "classes" and value is not None
        }
