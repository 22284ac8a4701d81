"""Checks of a project's snapshots, split ledger and caches."""

import hashlib
import io
import json
import re
import tarfile
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from trainshed.common.progress import track_progress
from trainshed.database.context import StorageContext
from trainshed.datasets.snapshots.dataset_store import ARRAY_FILE_ERRORS, DatasetStore
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.maintenance.fault import Fault
from trainshed.modalities.snapshotting import open_complete_snapshot
from trainshed.recipes.embeddings import verify_shard
from trainshed.registry.versions import get_champion

# A parser raises if the content is damaged. A `hash` group is a prefix of the content's SHA-256.
PARSER_BY_KEY_PATTERN: dict[str, Callable[[bytes], object]] = {
    r"data/blobs/(?P<hash>[0-9a-f]{64})": bytes,
    r"data/snapshots/\w+/(?P<hash>[0-9a-f]{8})/index\.csv": bytes,
    r"code/(?P<hash>[0-9a-f]{64})\.zip": bytes,
    r"embeddings/.+/(?P<hash>[0-9a-f]+)\.ids": bytes,
    r"embeddings/.+\.npy": verify_shard,
    r"data/(ledger|snapshots)/.+\.json": json.loads,
    r"(data/snapshots|scores|predictions)/.+\.npz": lambda content: dict(
        np.load(io.BytesIO(content))
    ),
    r"compiled/.+\.tar": lambda content: tarfile.open(fileobj=io.BytesIO(content)).getnames(),  # noqa: SIM115
}


def check_file_contents(context: StorageContext, project: str) -> Iterator[Fault]:
    """Find the damaged files among those that can be verified without the database."""
    store, prefix = context.store, f"projects/{project}/"
    files = [
        (entry.key, match, parse)
        for entry in store.list(prefix)
        for pattern, parse in PARSER_BY_KEY_PATTERN.items()
        if (match := re.fullmatch(pattern, entry.key.removeprefix(prefix)))
    ]
    damaged_keys = []
    with track_progress(f"Verifying {project}", len(files)) as advance:
        for key, match, parse in files:
            if not _is_content_intact(store.read(key), match.groupdict().get("hash"), parse):
                damaged_keys.append(key)
            advance(1)
    for key in damaged_keys:
        yield Fault(
            f"{store.get_url(key)} is damaged.",
            "Removed it; the next run rebuilds it if it is needed.",
            partial(store.delete, key),
        )


def check_ledger(context: StorageContext, project: str) -> Iterator[Fault]:
    dataset_store = DatasetStore(context.store, project)
    entry = LedgerEntry.load_latest(dataset_store)
    if entry and not context.store.exists(key := dataset_store.get_blob_key(entry.state)):
        yield Fault(
            f"{context.store.get_url(key)}, the split ledger, is missing.",
            "The next run rebuilds it from the latest snapshot. Examples that were deleted from "
            "the source may get another split if they return.",
        )


def check_champion_snapshot(context: StorageContext, project: str) -> Iterator[Fault]:
    if champion := get_champion(context, project):
        snapshot_id = champion.lineage.snapshot
        if not open_complete_snapshot(context.store, project, snapshot_id):
            yield Fault(
                f"Snapshot {snapshot_id}, which the champion was trained on, is incomplete.",
                "The next run rebuilds it if the source is unchanged. Otherwise no challenger can "
                "be compared with the champion, so the next winner waits for approval.",
            )


def _is_content_intact(
    content: bytes, hash_prefix: str | None, parse: Callable[[bytes], object]
) -> bool:
    try:
        parse(content)
    except (*ARRAY_FILE_ERRORS, tarfile.TarError):
        return False
    return not hash_prefix or hashlib.sha256(content).hexdigest().startswith(hash_prefix)
