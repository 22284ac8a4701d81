"""The image modality."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.config.reading import DEFAULT_READING, ReadingSettings
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.image.decode import DECODER_VERSION, describe_preprocessing
from trainshed.modalities.image.inputs import build_labelling_urls, decode_batches, open_inputs
from trainshed.modalities.image.ledger import ImageLedger
from trainshed.modalities.image.required_shapes import RequiredShapes
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.modalities.image.source import ImageSource
from trainshed.modalities.labelled import LabelledExamples
from trainshed.modalities.modality import (
    InputBatch,
    Modality,
    SnapshotRequest,
)
from trainshed.modalities.source import SourceLocation
from trainshed.problems.model_card import ModelCard

IMAGES_PER_SHARD = 10_000


class ImageModality(Modality):
    name, description, example_description = "image", "images", "an image"
    version = DECODER_VERSION
    snapshot_class = ImageSnapshot
    scoring_batch_size = 1024
    keras_adapter = "trainshed_jobs.modalities.image.adapter:IMAGE"
    explain_model = "trainshed_jobs.explain.report:explain_image_model"
    reference_class = "trainshed.monitoring.image:ImageReference"
    explain_input = "trainshed_jobs.explain.image_explanation:explain_image"

    def build_snapshot(
        self, request: SnapshotRequest, source: ImageSource
    ) -> tuple[Snapshot, LedgerEntry]:
        # An unchanged run needs no Pillow.
        from trainshed.modalities.image.snapshot_builder import build_image_snapshot

        shapes = _get_required_shapes(request)
        return build_image_snapshot(
            request.dataset_store, source, shapes, request.ledger_entry, request.previous
        )

    def reuse_snapshot(self, request: SnapshotRequest) -> Snapshot | None:
        assert request.ledger_entry and request.ledger_entry.usual_shape
        default_shape, previous = request.ledger_entry.usual_shape, request.previous
        shapes = _get_required_shapes(request).add_detail_size(previous.record.detail_size)
        blobs = request.dataset_store.list_blobs()
        layouts = map(previous.load_layout, shapes.get_all_shapes(default_shape))
        if not all(layout and layout.is_complete(blobs) for layout in layouts):
            return None
        shape = shapes.get_primary_shape(default_shape)
        return ImageSnapshot(request.dataset_store, previous.id, previous.record, shape)

    def list_ledger_blobs(self, dataset_store: DatasetStore, entry: LedgerEntry) -> list[str]:
        thumbnails = ImageLedger.load(dataset_store, entry).thumbnails
        return [entry.state, *(thumbnails.shards.tolist() if thumbnails else ())]

    def read_labelled_examples(
        self,
        location: SourceLocation,
        source: ImageSource,
        cards: Sequence[ModelCard],
        cleanup: ExitStack,
    ) -> LabelledExamples:
        from trainshed.modalities.image.labelled.images import LabelledImages

        return LabelledImages(location, source, cards, cleanup)

    def compute_input_keys(self, card: ModelCard, values: Any) -> np.ndarray:
        digests = (hashlib.sha256(np.ascontiguousarray(image)).digest()[:8] for image in values)
        return np.frombuffer(b"".join(digests), "<u8")

    def describe_input(self, card: ModelCard) -> dict[str, Any]:
        return {"shape": card.input_shape, **describe_preprocessing(card.white)}

    def describe_for_labelling(
        self, card: ModelCard, location: str, names: Sequence[str], values: np.ndarray
    ) -> dict[str, list[str]]:
        return {"image": build_labelling_urls(location, names, values)}

    def get_shard_size(self, card: ModelCard) -> int:
        return IMAGES_PER_SHARD

    def create_shards(
        self,
        card: ModelCard,
        location: str,
        allowed: Sequence[str] | None,
        shard_size: int,
        settings: ReadingSettings = DEFAULT_READING,
    ) -> Iterator[bytes]:
        with ExitStack() as cleanup:
            names, _ = open_inputs(location, allowed, settings, card.white, cleanup)
            yield from (json.dumps(shard).encode() for shard in batched(names, shard_size))

    def read_shard(
        self,
        card: ModelCard,
        location: str,
        allowed: Sequence[str] | None,
        shard: bytes,
        settings: ReadingSettings = DEFAULT_READING,
    ) -> tuple[int, Iterator[InputBatch]]:
        def read_batches() -> Iterator[InputBatch]:
            with ExitStack() as cleanup:
                _, read_file = open_inputs(location, allowed, settings, card.white, cleanup)
                yield from decode_batches(names, read_file, card, remote="://" in location)

        names = json.loads(shard)
        return len(names), read_batches()

    def read_objects(self, card: ModelCard, inputs: Any) -> Iterator[InputBatch]:
        from trainshed.modalities.image.labelled.objects import list_image_objects

        with ExitStack() as cleanup:
            files = list(list_image_objects(inputs, card.white, cleanup))
            names = [file.name for file in files]
            readers = dict(files)
            is_remote = any("://" in name for name in names)
            yield from decode_batches(names, lambda name: readers[name](), card, remote=is_remote)

    def write_objects(
        self, inputs: Any, labels: Sequence[str] | None, label: str | None, directory: Path
    ) -> tuple[str, str | None] | None:
        from trainshed.modalities.image.labelled.objects import write_image_source

        path = write_image_source(inputs, labels, directory)
        return (str(path), None) if path else None


def _get_required_shapes(request: SnapshotRequest) -> RequiredShapes:
    return RequiredShapes(request.settings, request.sizes, request.shapes, request.needs_detail)


IMAGE = ImageModality()
