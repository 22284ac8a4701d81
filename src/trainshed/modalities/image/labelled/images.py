"""Read labelled images into temporary shards, and compare them with a project's images."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.data import GroupPattern
from trainshed.datasets.schema import InputShape
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.example_index import ExampleMatch
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.datasets.snapshots.summary_builder import (
    get_ignored_file_findings,
    get_skipped_findings,
)
from trainshed.datasets.splits.components import find_components
from trainshed.modalities.image.duplicates.detection import find_duplicates
from trainshed.modalities.image.duplicates.fingerprints import FINGERPRINT_DTYPE
from trainshed.modalities.image.ingestion import THUMBNAIL_SHAPE, ImageIngestion
from trainshed.modalities.image.ledger import ImageLedger
from trainshed.modalities.image.selection import (
    encode_targets,
    hash_group_name,
    select_labelled_inputs,
)
from trainshed.modalities.image.shard_reader import ShardedPixels, ShardReader
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.modalities.image.source import ImageSource
from trainshed.modalities.labelled import LabelledExamples, ModelInputs
from trainshed.modalities.registry import SOURCES
from trainshed.modalities.source import SourceLocation
from trainshed.problems.model_card import ModelCard
from trainshed.storage import open_store


class LabelledImages(LabelledExamples):
    def __init__(
        self,
        location: SourceLocation,
        source: ImageSource,
        cards: Sequence[ModelCard],
        cleanup: ExitStack,
    ) -> None:
        self._location, self._columns = location, dict[str | GroupPattern, np.ndarray]()
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trainshed-"))
        self._shard_store = DatasetStore(open_store(directory), "labelled")
        self._ledger = ImageLedger(np.empty(0, FINGERPRINT_DTYPE))
        images = source.open(cleanup)
        images.white_level = cards[0].white
        self._ingestion = ImageIngestion(self._shard_store, images, self._ledger, None, cleanup)
        shapes: set[InputShape] = {card.input_shape for card in cards}
        outcomes = self._ingestion.identify_inputs(shapes)
        self._inputs = inputs = select_labelled_inputs(images, outcomes, location.settings)
        if not inputs.labelled:
            raise InputError(
                f"{source.location} has no labelled images. Put them in a directory per class, or "
                "list them in a CSV manifest of path and label."
            )
        self.names = [images.names[position] for position in inputs.positions]
        self.target = encode_targets(inputs.labelled, location.settings)[0]
        self.findings = get_skipped_findings(inputs.skipped, len(inputs.skipped))
        self.findings += get_ignored_file_findings(inputs.ignored, "not images")

    def read_inputs(self, card: ModelCard) -> ModelInputs:
        shape: InputShape = card.input_shape
        inputs = self._inputs
        layout = self._ingestion.finalise_layouts(inputs.positions, inputs.rows, [shape])[shape]
        pixels = ShardedPixels(ShardReader(self._shard_store), layout, shape)
        return ModelInputs(pixels, [None] * len(self))

    def read_column(self, column: str | GroupPattern) -> np.ndarray:
        # Every source can annotate its images with a group, so the column is read as one.
        if column not in self._columns:
            settings = self._location.settings.model_copy(update={"group": column})
            location = replace(self._location, settings=settings)
            source = next(filter(None, (source.resolve(location) for source in SOURCES)))
            assert isinstance(source, ImageSource)
            with ExitStack() as cleanup:
                images = source.open(cleanup)
                readable_names = set(self.names)
                indices = [i for i, name in enumerate(images.names) if name in readable_names]
                annotations = zip(indices, images.get_annotations(indices), strict=True)
                values = {images.names[i]: item.group for i, item in annotations if item}
            self._columns[column] = np.array([values.get(name, "") for name in self.names], object)
        return self._columns[column]

    def find_duplicate_sets(self, card: ModelCard) -> np.ndarray:
        pairs = find_duplicates(self._ledger.fingerprints, self._thumbnails)
        return find_components(len(self._thumbnails), pairs)[self._inputs.rows]

    def match_examples(self, card: ModelCard, snapshot: ImageSnapshot) -> ExampleMatch:
        dataset_store, ledger, snapshot_rows = self._load_project_ledger(snapshot)
        assert ledger.thumbnails
        stored = ShardedPixels(ShardReader(dataset_store), ledger.thumbnails, THUMBNAIL_SHAPE)
        fingerprints = np.concatenate([ledger.fingerprints, self._ledger.fingerprints])
        pairs = find_duplicates(
            fingerprints, np.concatenate([stored[:], self._thumbnails]), len(stored)
        )
        sets = find_components(len(fingerprints), np.concatenate([ledger.duplicate_pairs, pairs]))
        return ExampleMatch.from_keys(sets[len(stored) :][self._inputs.rows], sets[snapshot_rows])

    def find_shared_groups(
        self, group: str | GroupPattern, snapshot: ImageSnapshot, mask: np.ndarray
    ) -> np.ndarray:
        _, ledger, snapshot_rows = self._load_project_ledger(snapshot)
        rows, hashes = ledger.groups.T
        return np.isin(
            list(map(hash_group_name, self.read_column(group))),
            hashes[np.isin(rows, snapshot_rows[mask])],
        )

    @cached_property
    def _thumbnails(self) -> np.ndarray:
        return self._ingestion.finalise_thumbnails()

    def _load_project_ledger(
        self, snapshot: ImageSnapshot
    ) -> tuple[DatasetStore, ImageLedger, np.ndarray]:
        """Return the project's store and ledger, and the ledger row of each snapshot example."""
        dataset_store = DatasetStore(self._location.store, snapshot.project)
        entry = LedgerEntry.load_latest(dataset_store)
        assert entry
        ledger = ImageLedger.load(dataset_store, entry)
        order = np.argsort(ids := ledger.fingerprints["id"])
        rows = order[np.searchsorted(ids, snapshot.example_index.contents, sorter=order)]
        return dataset_store, ledger, rows
