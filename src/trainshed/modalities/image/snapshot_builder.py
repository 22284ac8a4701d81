"""Build an image snapshot from a source that has changed."""

from contextlib import ExitStack

import numpy as np

from trainshed.common.progress import log_progress
from trainshed.datasets.schema import MAX_WHITE_LEVEL
from trainshed.datasets.snapshots import checks
from trainshed.datasets.snapshots.dataset_store import DatasetStore, serialise_arrays
from trainshed.datasets.snapshots.example_index import ExampleMatch
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.datasets.snapshots.summary import PROGRESS_LOG_THRESHOLD
from trainshed.datasets.snapshots.summary_builder import (
    count_changes,
    get_ignored_file_findings,
    get_skipped_findings,
    summarise_snapshot,
)
from trainshed.modalities.image.decode import UNKNOWN_WHITE_LEVEL
from trainshed.modalities.image.duplicates.detection import find_duplicates
from trainshed.modalities.image.duplicates.fingerprints import FINGERPRINT_DTYPE
from trainshed.modalities.image.ingestion import ImageIngestion
from trainshed.modalities.image.ledger import ImageLedger
from trainshed.modalities.image.notes import (
    find_metadata_leaks,
    get_size_notes,
    get_ungrouped_findings,
    get_white_level_notes,
)
from trainshed.modalities.image.reader import ImageCollection, ReadFailure
from trainshed.modalities.image.related.detection import find_related_pairs
from trainshed.modalities.image.required_shapes import (
    RequiredShapes,
    get_default_shape,
    get_detail_size,
)
from trainshed.modalities.image.selection import filter_usable_inputs, select_examples
from trainshed.modalities.image.snapshot import ImageSnapshot, get_layout_key
from trainshed.modalities.image.source import ImageSource


def build_image_snapshot(
    dataset_store: DatasetStore,
    source: ImageSource,
    required_shapes: RequiredShapes,
    ledger_entry: LedgerEntry | None,
    previous: ImageSnapshot | None,
) -> tuple[ImageSnapshot, LedgerEntry]:
    """Store a snapshot; return it with its uncommitted ledger entry."""
    settings = required_shapes.settings
    has_state = ledger_entry is not None and dataset_store.has_blob(ledger_entry.state)
    ledger = (
        ImageLedger.load(dataset_store, ledger_entry)
        if ledger_entry and has_state
        else ImageLedger(np.empty(0, FINGERPRINT_DTYPE))
    )
    known_count = len(ledger.fingerprints)
    with ExitStack() as cleanup:
        images = source.open(cleanup)
        expected_labels = filter(None, images.get_annotations(images.get_expected_image_indices()))
        checks.check_class_limit({item.label for item in expected_labels}, settings)
        default_shape = (ledger_entry and ledger_entry.usual_shape) or get_default_shape(
            images.estimate_typical_shape()
        )
        measured_detail_size = _resolve_detail_size(images, ledger_entry)
        detail_size = None if settings.image_size else measured_detail_size
        required_shapes = required_shapes.add_detail_size(detail_size)
        images.white_level = _resolve_white_level(images, ledger_entry)

        ingestion = ImageIngestion(
            dataset_store, images, ledger, previous if has_state else None, cleanup
        )
        outcomes = ingestion.identify_inputs(required_shapes.get_all_shapes(default_shape))
        usable_inputs = filter_usable_inputs(images, outcomes, settings)
        if len(ledger.fingerprints) > known_count or ledger.related_pairs is None:
            _update_pairs(ledger, ingestion.finalise_thumbnails(), known_count)
        elif ingestion.has_lost_thumbnails:
            ingestion.finalise_thumbnails()
        if previous and not has_state:
            ledger.restore_splits(previous.example_index)
        example_index, positions, rows, excluded, split_notes, time_column = select_examples(
            usable_inputs, images.names, ledger, settings
        )

        fingerprints = ledger.fingerprints[rows]
        if not ledger_entry or (
            previous and not np.isin(example_index.contents, previous.example_index.contents).any()
        ):
            # The default shape is fixed while any previous example remains. Channels come from all
            # images, because a sample may contain no colour image.
            height, width, _ = (
                get_default_shape(images.estimate_typical_shape())
                if ledger_entry
                else default_shape
            )
            default_shape = (height, width, int(fingerprints["channels"].max()))
        layouts = ingestion.finalise_layouts(
            positions, rows, required_shapes.get_all_shapes(default_shape)
        )

    shape, white_level = required_shapes.get_primary_shape(default_shape), images.white_level
    notes = [*images.notes, *get_size_notes(fingerprints, shape), *split_notes]
    notes += get_ungrouped_findings(
        usable_inputs.labelled, [images.names[position] for position in usable_inputs.positions]
    )
    notes += get_white_level_notes(white_level)
    source_labels = {item.label for item in usable_inputs.labelled}
    notes += find_metadata_leaks(example_index, fingerprints, source_labels)
    skipped = usable_inputs.skipped + excluded
    notes += get_skipped_findings(skipped, len(skipped))
    notes += get_ignored_file_findings(usable_inputs.ignored, "not images")
    snapshot_id = example_index.compute_snapshot_id()
    snapshot_changes = None
    if previous:
        match = ExampleMatch.from_keys(example_index.contents, previous.example_index.contents)
        snapshot_changes = count_changes(example_index, snapshot_id, previous, match)
    summary = summarise_snapshot(
        example_index,
        settings,
        skipped,
        usable_inputs.ignored,
        snapshot_changes,
        notes,
    )
    for item, layout in layouts.items():
        dataset_store.store.write(
            get_layout_key(dataset_store, snapshot_id, item), serialise_arrays(layout._asdict())
        )
    index_csv = example_index.to_csv(
        sorted(range(len(example_index.inputs)), key=example_index.inputs.__getitem__)
    )
    snapshot = ImageSnapshot.write(
        dataset_store,
        snapshot_id,
        example_index,
        index_csv,
        shape=shape,
        source=source.location,
        summary=summary,
        time_column=time_column,
        detail_size=detail_size,
        white=white_level,
    )
    # After a transient read failure, the next run must retry even if the listing is unchanged.
    has_transient_fault = any(
        isinstance(item, ReadFailure) and not item.is_permanent for item in outcomes
    )
    return snapshot, LedgerEntry(
        number=ledger_entry.number + 1 if ledger_entry else 1,
        state=ledger.save(dataset_store),
        snapshot=snapshot.id,
        seen=None if has_transient_fault else source.digest,
        usual_shape=default_shape,
        detail_size=measured_detail_size,
        is_white_measured=True,
        white=white_level,
    )


def _update_pairs(ledger: ImageLedger, thumbnails: np.ndarray, known_count: int) -> None:
    """Add the duplicate and related pairs of the rows from `known_count` on to `ledger`."""
    if len(thumbnails) >= PROGRESS_LOG_THRESHOLD:
        log_progress(f"Searching for duplicates among {len(thumbnails):,} images")
    duplicate_pairs = find_duplicates(ledger.fingerprints, thumbnails, known_count)
    ledger.duplicate_pairs = np.concatenate([ledger.duplicate_pairs, duplicate_pairs])
    if ledger.related_pairs is None:
        ledger.related_pairs = find_related_pairs(thumbnails)
    else:
        related_pairs = find_related_pairs(thumbnails, known_count)
        ledger.related_pairs = np.concatenate([ledger.related_pairs, related_pairs])


def _resolve_detail_size(
    images: ImageCollection, entry: LedgerEntry | None
) -> tuple[int, int] | None:
    if entry and "detail_size" in entry.model_fields_set:  # entries of 0.2.0 lack the key
        return entry.detail_size
    return get_detail_size(images.estimate_typical_shape(), len(images.names))


def _resolve_white_level(images: ImageCollection, entry: LedgerEntry | None) -> int:
    if entry is None:
        return images.infer_white_level()
    if entry.is_white_measured or entry.white != MAX_WHITE_LEVEL:
        return entry.white
    return MAX_WHITE_LEVEL if images.infer_white_level() == MAX_WHITE_LEVEL else UNKNOWN_WHITE_LEVEL
