"""The interface of an input modality."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainshed.config.data import DataSettings
from trainshed.config.reading import DEFAULT_READING, ReadingSettings
from trainshed.datasets.schema import InputShape
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.labelled import LabelledExamples
from trainshed.modalities.source import SourceLocation
from trainshed.problems.model_card import ModelCard

BYTES_PER_BATCH = 40_000_000


class SnapshotRequest(NamedTuple):
    dataset_store: DatasetStore
    settings: DataSettings
    sizes: Collection[tuple[int, int]]
    """The `image_size` of each candidate that sets one."""
    shapes: Collection[InputShape]
    """The input shapes of existing models that must be able to read the snapshot."""
    ledger_entry: LedgerEntry | None
    previous: Any
    """The snapshot of `ledger_entry`, in this modality's class; None if it was deleted."""
    needs_detail: bool = False
    """Whether a candidate may read the images at the ledger's `detail_size`."""


class InputBatch(NamedTuple):
    names: Sequence[str]
    errors: Sequence[str | None]
    values: Sequence[np.ndarray] | np.ndarray
    """One model input for each name whose error is None."""
    ids: Sequence[str] | None = None
    """Each name's cell in the card's `id_column`, if it has one; "" if the table lacks it."""


class Modality(ABC):
    name: str
    description: str
    """How messages refer to such data, such as "a table"."""
    example_description: str
    version: int
    """Increment whenever the same source would give a model different inputs."""
    snapshot_class: type[Snapshot]
    unsupported_options: tuple[str, ...] = ()
    """Candidate keys that do not apply to this modality."""
    scoring_batch_size: int
    """How many stored examples may be loaded at once."""
    keras_adapter: str
    """`module:object` of the `KerasModality`, which builds input layers and exports models."""
    explain_model: str
    """`module:function` that returns the report's explanation of a saved model."""
    reference_class: str
    """`module:class` of its `trainshed.monitoring.reference.InputReference`."""
    explain_input: str | None = None
    """`module:function` behind `trainshed explain`."""

    @abstractmethod
    def build_snapshot(self, request: SnapshotRequest, source: Any) -> tuple[Snapshot, LedgerEntry]:
        """Store a snapshot of a resolved source; return it with its uncommitted ledger entry."""

    def reuse_snapshot(self, request: SnapshotRequest) -> Snapshot | None:
        """Return the previous snapshot of an unchanged source, if it satisfies `request`."""
        return request.previous

    def list_ledger_blobs(self, dataset_store: DatasetStore, entry: LedgerEntry) -> list[str]:
        return [entry.state]

    @abstractmethod
    def read_labelled_examples(
        self, location: SourceLocation, source: Any, cards: Sequence[ModelCard], cleanup: ExitStack
    ) -> LabelledExamples:
        """Read a resolved source for scoring `cards`. The result is valid until `cleanup` exits."""

    @abstractmethod
    def compute_input_keys(self, card: ModelCard, values: Any) -> np.ndarray:
        """Hash each of a batch of model inputs, so that equal inputs match: uint64 (count,)."""

    @abstractmethod
    def describe_input(self, card: ModelCard) -> dict[str, Any]:
        """Return the `input` section of `champion.json`."""

    @abstractmethod
    def describe_for_labelling(
        self, card: ModelCard, location: str, names: Sequence[str], values: np.ndarray
    ) -> dict[str, list[str]]:
        """Return the columns that show an annotator the named inputs of `location`."""

    def check_output_location(self, input: str, output: str) -> None:  # noqa: B027 - optional
        """Raise `InputError` if writing `output` would change what `input` contains."""

    @abstractmethod
    def get_shard_size(self, card: ModelCard) -> int:
        """Return the default number of inputs for one prediction job."""

    @abstractmethod
    def create_shards(
        self,
        card: ModelCard,
        location: str,
        allowed: Sequence[str] | None,
        shard_size: int,
        settings: ReadingSettings = DEFAULT_READING,
    ) -> Iterator[bytes]:
        """Split the prediction inputs at `location` into serialised shards."""

    @abstractmethod
    def read_shard(
        self,
        card: ModelCard,
        location: str,
        allowed: Sequence[str] | None,
        shard: bytes,
        settings: ReadingSettings = DEFAULT_READING,
    ) -> tuple[int, Iterator[InputBatch]]:
        """Return a shard's input count and its batches."""

    @abstractmethod
    def read_objects(self, card: ModelCard, inputs: Any) -> Iterator[InputBatch]:
        """Yield batches of what a Python caller passed: one input, or a collection of them."""

    @abstractmethod
    def write_objects(
        self, inputs: Any, labels: Sequence[str] | None, label: str | None, directory: Path
    ) -> tuple[str, str | None] | None:
        """Write a caller's examples as a source; return its location and its `label` setting.

        Return None if `inputs` are not of this modality.
        """
