"""The interface of a summary of the inputs that a model was developed on."""

import io
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.registry import MODALITIES
from trainshed.monitoring.features import Feature
from trainshed.problems.model_card import ModelCard

REFERENCE_FILENAME = "trainshed_reference.npz"
MAX_STRATA = 256
FEATURE_LIST = TypeAdapter(list[Feature])

EmbedFunction = Callable[[str, np.ndarray], np.ndarray]
"""Maps a split and n sorted row indices to the model's embeddings, float (n, width)."""


class Inspection(NamedTuple):
    is_out_of_distribution: np.ndarray
    """bool (input_count,)."""
    histograms: list[np.ndarray]
    """For each feature, int (bin_count,). A large batch is sampled."""


@dataclass(frozen=True)
class InputReference(ABC):
    """`Modality.reference_class` names the subclass. It is stored inside the `.keras` archive."""

    uses_embeddings: ClassVar[bool]
    features: list[Feature]
    counts: np.ndarray
    """Each stratum's concatenated histograms, int (stratum_count, total bin count)."""
    arrays: dict[str, np.ndarray]
    """Further state of the subclass."""

    @classmethod
    @abstractmethod
    def fit(cls, snapshot: Any, card: ModelCard, embed: EmbedFunction) -> Self: ...

    @abstractmethod
    def inspect_inputs(self, inputs: Any, embeddings: np.ndarray) -> Inspection:
        """Check n model inputs. `embeddings` is (n, 0) unless `uses_embeddings`."""

    @abstractmethod
    def compute_vectors(self, inputs: Any, embeddings: np.ndarray) -> np.ndarray:
        """Return float32 (n, width) vectors whose Euclidean distance measures dissimilarity."""

    @abstractmethod
    def describe_feature(self, feature: Feature) -> str:
        """Return the subject of a sentence about `feature`."""

    @abstractmethod
    def describe_unknown(self, feature: Feature) -> str:
        """Return the predicate for a value in the feature's unknown bin."""

    def split_by_feature(self, counts: np.ndarray) -> list[np.ndarray]:
        """Split the last axis of concatenated histograms."""
        offsets = np.cumsum([feature.bin_count for feature in self.features])
        return np.split(counts, offsets[:-1], axis=-1)

    def write_to_archive(self, model_file: Path) -> None:
        buffer = io.BytesIO()
        features = np.frombuffer(FEATURE_LIST.dump_json(self.features), np.uint8)
        arrays: dict[str, Any] = {"features": features, "counts": self.counts, **self.arrays}
        np.savez_compressed(buffer, **arrays)
        with zipfile.ZipFile(model_file, "a") as archive:
            archive.writestr(REFERENCE_FILENAME, buffer.getvalue())


def get_reference_class(card: ModelCard) -> type[InputReference]:
    return resolve_name(MODALITIES[card.modality].reference_class)


def read_reference(model_file: Path, card: ModelCard) -> InputReference | None:
    """Return None for a model that was imported, or trained before version 0.3.0."""
    with zipfile.ZipFile(model_file) as archive:
        if REFERENCE_FILENAME not in archive.namelist():
            return None
        arrays = dict(np.load(io.BytesIO(archive.read(REFERENCE_FILENAME))))
    features = FEATURE_LIST.validate_json(arrays.pop("features").tobytes())
    return get_reference_class(card)(features, arrays.pop("counts"), arrays)


def get_strata(snapshot: Snapshot, splits: Sequence[str]) -> np.ndarray:
    """Return the first target's stratum of each example of `splits`, from 0 for the largest."""
    strata = np.concatenate([snapshot.get_examples(split).labels for split in splits])
    _, indices, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    return np.minimum(np.argsort(np.argsort(-sizes, kind="stable")), MAX_STRATA - 1)[indices]


def count_by_stratum(
    features: Sequence[Feature], columns: Sequence[np.ndarray], strata: np.ndarray
) -> np.ndarray:
    """Return `InputReference.counts`, given each feature's values."""
    histograms = []
    for feature, values in zip(features, columns, strict=True):
        histograms.append(np.zeros((strata.max() + 1, feature.bin_count), np.int32))
        np.add.at(histograms[-1], (strata, feature.assign_bins(values)), 1)
    return np.hstack(histograms)


def sample_rows(row_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted random indices, the same on every call."""
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(row_count, min(row_count, max_count), replace=False))
