"""Ingest a source's new images and write their pixels to shards."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.progress import track_progress
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.modalities.image.decode import Shape
from trainshed.modalities.image.duplicates.fingerprints import THUMBNAIL_BYTES
from trainshed.modalities.image.ledger import ImageLedger
from trainshed.modalities.image.reader import DecodedBatch, ImageCollection, ReadFailure
from trainshed.modalities.image.shard_reader import ShardedPixels, ShardLayout, ShardReader
from trainshed.modalities.image.shard_writer import ShardWriter
from trainshed.modalities.image.snapshot import ImageSnapshot

THUMBNAIL_SHAPE = (THUMBNAIL_BYTES,)


class ImageIngestion:
    """Update the ledger's fingerprints, files and thumbnails from a source."""

    def __init__(
        self,
        dataset_store: DatasetStore,
        images: ImageCollection,
        ledger: ImageLedger,
        previous: ImageSnapshot | None,
        cleanup: ExitStack,
    ) -> None:
        self._dataset_store, self._images, self._ledger = dataset_store, images, ledger
        self._previous, self._cleanup, self._blobs = previous, cleanup, dataset_store.list_blobs()
        self._rows = {
            content_id: row for row, content_id in enumerate(ledger.fingerprints["id"].tolist())
        }
        self._writers: dict[Shape, ShardWriter] = {}
        self._thumbnail_writer = ShardWriter(dataset_store, THUMBNAIL_SHAPE, cleanup)
        if ledger.thumbnails:
            self._thumbnail_writer.reuse_layout(
                ledger.thumbnails, range(len(self._rows)), self._blobs
            )
        self.has_lost_thumbnails = len(self._thumbnail_writer.locations) < len(self._rows)

    def identify_inputs(self, shapes: Collection[Shape]) -> list[int | ReadFailure]:
        """Return each input's ledger row or read failure. Only new files are fetched."""
        images, ledger = self._images, self._ledger
        thumbnail_rows = self._thumbnail_writer.locations
        outcomes = {
            position: ledger.files[stamp]
            for position, stamp in enumerate(images.version_stamps or ())
            if isinstance(known := ledger.files.get(stamp), ReadFailure) or known in thumbnail_rows
        }
        unknown = [position for position in range(len(images.names)) if position not in outcomes]
        writers = [self._get_writer(shape) for shape in shapes]
        stored = {
            content_id
            for content_id, row in self._rows.items()
            if row in thumbnail_rows and all(row in writer.locations for writer in writers)
        }
        fingerprints = [ledger.fingerprints]
        for batch in self._read_batches("Reading images", unknown, shapes, stored):
            new = {
                content_id: index
                for index, content_id in enumerate(batch.fingerprints["id"].tolist())
                if content_id not in self._rows
            }
            self._rows.update(
                zip(new, range(len(self._rows), len(self._rows) + len(new)), strict=True)
            )
            fingerprints.append(batch.fingerprints[list(new.values())])
            self._thumbnail_writer.add_images(self._get_rows(batch), batch.thumbnails)
            self._write_batch(batch)
            for position, outcome in batch.outcomes.items():
                outcomes[position] = (
                    outcome if isinstance(outcome, ReadFailure) else self._rows[outcome]
                )
        ledger.fingerprints = np.concatenate(fingerprints)
        ledger.files = {
            stamp: result
            for position, stamp in enumerate(images.version_stamps or ())
            if not isinstance(result := outcomes[position], ReadFailure) or result.is_permanent
        }
        return [outcomes[position] for position in range(len(images.names))]

    def finalise_thumbnails(self) -> np.ndarray:
        """Store the thumbnails; return them as uint8 of shape (ledger rows, THUMBNAIL_BYTES)."""
        # Lost, and no longer in the source. Its fingerprint still identifies an exact copy.
        lost_rows = sorted(set(self._rows.values()) - self._thumbnail_writer.locations.keys())
        blank_thumbnails = np.zeros((len(lost_rows), *THUMBNAIL_SHAPE), np.uint8)
        self._thumbnail_writer.add_images(lost_rows, blank_thumbnails)
        self._ledger.thumbnails = self._thumbnail_writer.finalise_layout(range(len(self._rows)))
        return ShardedPixels(
            ShardReader(self._dataset_store), self._ledger.thumbnails, THUMBNAIL_SHAPE
        )[:]

    def finalise_layouts(
        self, positions: list[int], rows: list[int], shapes: Collection[Shape]
    ) -> dict[Shape, ShardLayout]:
        """Return the shard layout of `rows` per shape, decoding any image that a shape lacks."""
        incomplete_shapes = [
            s for s in shapes if not self._get_writer(s).locations.keys() >= set(rows)
        ]
        missing_rows = {
            position: row
            for position, row in zip(positions, rows, strict=True)
            if any(row not in self._writers[shape].locations for shape in incomplete_shapes)
        }
        for batch in self._read_batches(
            "Resizing images", sorted(missing_rows), incomplete_shapes, set()
        ):
            for position, outcome in batch.outcomes.items():
                name = self._images.names[position]
                if isinstance(outcome, ReadFailure) and outcome.is_permanent:
                    raise InputError(f"{name} can no longer be read: {outcome.reason}.")
                if outcome != self._ledger.fingerprints["id"][missing_rows[position]].item():
                    raise TrainshedError(f"{name} changed while being read. Run again.")
            self._write_batch(batch)
        return {shape: self._writers[shape].finalise_layout(rows) for shape in shapes}

    def _read_batches(
        self,
        description: str,
        positions: Sequence[int],
        shapes: Collection[Shape],
        skipped_ids: set[bytes],
    ) -> Iterator[DecodedBatch]:
        if positions:
            with track_progress(description, len(positions)) as advance:
                for batch in self._images.read_batches(positions, shapes, skipped_ids):
                    yield batch
                    advance(len(batch.outcomes))

    def _get_rows(self, batch: DecodedBatch) -> list[int]:
        return [self._rows[content_id] for content_id in batch.fingerprints["id"].tolist()]

    def _write_batch(self, batch: DecodedBatch) -> None:
        rows = self._get_rows(batch)
        for shape, pixels in batch.pixels.items():
            self._writers[shape].add_images(rows, pixels)

    def _get_writer(self, shape: Shape) -> ShardWriter:
        if shape not in self._writers:
            self._writers[shape] = ShardWriter(self._dataset_store, shape, self._cleanup)
            if self._previous and (layout := self._previous.load_layout(shape)):
                rows = [
                    self._rows[content_id]
                    for content_id in self._previous.example_index.contents.tolist()
                ]
                self._writers[shape].reuse_layout(layout, rows, self._blobs)
        return self._writers[shape]
