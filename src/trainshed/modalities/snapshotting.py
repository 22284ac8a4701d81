"""Creating and opening snapshots of any modality."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from trainshed.common.errors import DamagedFileError, InputError, MissingFileError
from trainshed.common.finding import emit_findings
from trainshed.common.finding_kinds.runtime import LEDGER_REBUILT, SPLITS_LOST
from trainshed.common.progress import log_progress
from trainshed.config.data import DataSettings
from trainshed.datasets.schema import InputShape
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.ledger import LedgerEntry, list_entry_numbers
from trainshed.datasets.snapshots.snapshot import Snapshot, SnapshotRecord
from trainshed.modalities.modality import Modality, SnapshotRequest
from trainshed.modalities.registry import MODALITIES, SOURCES
from trainshed.modalities.source import ResolvedSource, SourceLocation
from trainshed.storage import Store


def resolve_source(location: SourceLocation) -> tuple[Modality, ResolvedSource]:
    for source in SOURCES:
        if resolved := source.resolve(location):
            location.source_name = source.name
            return MODALITIES[source.modality], resolved
    *others, last = (source.description for source in SOURCES)
    raise InputError(
        f"{location.settings.source} is not a supported source. "
        f"Provide {', '.join(others)} or {last}."
    )


def open_snapshot(
    store: Store, project: str, snapshot_id: str, shape: InputShape | None = None
) -> Snapshot:
    """Open a stored snapshot; raise `FileNotFoundError` if it does not exist."""
    dataset_store = DatasetStore(store, project)
    record = SnapshotRecord.load(dataset_store, snapshot_id)
    return MODALITIES[record.modality].snapshot_class(dataset_store, snapshot_id, record, shape)


def open_complete_snapshot(
    store: Store, project: str, snapshot_id: str, *, is_verified: bool = False
) -> Snapshot | None:
    """Open a snapshot; return None if its record, examples or table values are lost.

    With `is_verified`, their checksums are tested too. Pixels are not required.
    """
    dataset_store = DatasetStore(store, project)
    check_blob = dataset_store.get_blob_path if is_verified else dataset_store.has_blob
    with suppress(FileNotFoundError, DamagedFileError):
        snapshot = open_snapshot(store, project, snapshot_id)
        if all(map(check_blob, filter(None, (snapshot.record.table, snapshot.record.values)))):
            return snapshot
    return None


def take_snapshot(
    store: Store,
    project: str,
    settings: DataSettings,
    *,
    sizes: Collection[tuple[int, int]] = (),
    shapes: Collection[InputShape] = (),
    needs_detail: bool = False,
    allowed_locations: Sequence[str] | None = None,
) -> Snapshot:
    """Snapshot the source, with pixels at its primary shape and at `sizes` and `shapes`.

    Nothing outside `allowed_locations`, if given, is read. A tabular snapshot has no pixels, and
    automatically keeps the columns that earlier models need. What is lost of the previous snapshot
    or the ledger is rebuilt.
    """
    dataset_store = DatasetStore(store, project)
    while True:
        # Read the entry first, so that the listing is never older than the entry.
        last_number = max(list_entry_numbers(dataset_store), default=0)
        entry = LedgerEntry.load_latest(dataset_store)
        previous = entry and open_complete_snapshot(store, project, entry.snapshot)
        has_state = entry is not None and dataset_store.has_blob(entry.state)
        is_ledger_intact = has_state and entry.number >= last_number if entry else not last_number
        is_reusable = is_ledger_intact and previous and store.exists(previous.index_key)
        previous_digest = entry.seen if entry and is_reusable else None
        modality, source = resolve_source(
            SourceLocation(
                store,
                settings,
                allowed_locations,
                previous_digest,
                entry.modality if entry else None,
            )
        )
        if entry and entry.modality != modality.name:
            raise InputError(
                f"The project {project} was trained on {MODALITIES[entry.modality].description}, "
                f"which {settings.source} is not. Its models could not be compared: choose another "
                "project name."
            )
        request = SnapshotRequest(
            dataset_store, settings, sizes, shapes, entry, previous, needs_detail
        )
        is_unchanged = is_reusable and previous_digest == source.digest
        if is_unchanged and (snapshot := modality.reuse_snapshot(request)):
            return snapshot
        try:
            snapshot, new_entry = modality.build_snapshot(request, source)
        except MissingFileError:
            raise
        except DamagedFileError:  # the blob has been deleted, so the next pass does without it
            log_progress("A stored data file is damaged; rebuilding it")
            continue
        number = max(new_entry.number, last_number + 1)
        if new_entry.model_copy(update={"number": number}).commit(dataset_store):
            if not is_ledger_intact:
                kind = LEDGER_REBUILT if has_state or previous else SPLITS_LOST
                url = store.get_url(dataset_store.get_key())
                message = f"The latest split ledger in {url} was missing or damaged."
                emit_findings([kind.create_finding(message)])
            return snapshot
