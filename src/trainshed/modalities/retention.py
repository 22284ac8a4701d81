"""Find the dataset files that garbage collection must keep."""

from collections.abc import Iterable

from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.ledger import LedgerEntry, list_entry_numbers
from trainshed.modalities.registry import MODALITIES
from trainshed.modalities.snapshotting import open_snapshot
from trainshed.storage import Store


def get_referenced_keys(store: Store, project: str, snapshot_ids: Iterable[str]) -> set[str]:
    """Return the keys referenced by `snapshot_ids` and by the latest ledger entry.

    Do not call while a snapshot is being built: its files are not referenced yet.
    """
    dataset_store, ids = DatasetStore(store, project), set(snapshot_ids)
    keys = {entry.key for entry in store.list(dataset_store.get_key("ledger"))}
    blobs: set[str] = set()
    if numbers := list_entry_numbers(dataset_store):
        # A damaged entry raises: what it references must outlast its restoration from a backup.
        ledger_entry = LedgerEntry.load(dataset_store, numbers[-1])
        ids.add(ledger_entry.snapshot)
        if dataset_store.has_blob(ledger_entry.state):
            modality = MODALITIES[ledger_entry.modality]
            blobs.update(modality.list_ledger_blobs(dataset_store, ledger_entry))
    for snapshot_id in ids:
        for entry in store.list(dataset_store.get_key("snapshots", snapshot_id)):
            keys.add(entry.key)
            if entry.key.endswith(".json"):
                blobs.update(open_snapshot(store, project, snapshot_id).list_blobs())
    return keys | set(map(dataset_store.get_blob_key, blobs))
