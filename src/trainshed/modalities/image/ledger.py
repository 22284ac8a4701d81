"""The image ledger: every image that a project has ingested, by content id, with its split."""

import json
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from trainshed.datasets.labels import UNASSIGNED
from trainshed.datasets.snapshots.dataset_store import DatasetStore, encode_json_array
from trainshed.datasets.snapshots.example_index import ExampleIndex
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.modalities.image.reader import ReadFailure
from trainshed.modalities.image.shard_reader import ShardLayout


@dataclass
class ImageLedger:
    """Append-only. A row outlives its file, in case that file or a duplicate is added again."""

    fingerprints: np.ndarray
    splits: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    duplicate_pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Shape (pairs, 2): rows that are duplicates of each other."""
    groups: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Shape (pairs, 2): a row and the hash of its most recently declared group."""
    files: dict[int, int | ReadFailure] = field(default_factory=dict)
    """The row or read failure of each file in the latest listing, by metadata hash."""
    thumbnails: ShardLayout | None = None
    related_pairs: np.ndarray | None = None
    """Shape (pairs, 2): rows that are related images. None until the first search."""

    @classmethod
    def load(cls, dataset_store: DatasetStore, ledger_entry: LedgerEntry) -> Self:
        arrays = ledger_entry.load_arrays(dataset_store)
        files = dict(zip(arrays["stamps"].tolist(), arrays["stamp_rows"].tolist(), strict=True))
        files |= {
            stamp: ReadFailure(*fault) for stamp, fault in json.loads(arrays["faults"].tobytes())
        }
        thumbnails = ShardLayout(*(arrays[f"thumbnail_{name}"] for name in ShardLayout._fields))
        return cls(
            arrays["prints"],
            arrays["splits"],
            arrays["copies"],
            arrays["groups"],
            files,
            thumbnails,
            arrays.get("related"),
        )

    def restore_splits(self, example_index: ExampleIndex) -> None:
        """Record the splits of a snapshot's examples, in place of a lost ledger's."""
        splits = dict(
            zip(example_index.contents.tolist(), example_index.splits.tolist(), strict=True)
        )
        content_ids = self.fingerprints["id"].tolist()
        self.splits = np.array([splits.get(key, UNASSIGNED) for key in content_ids], np.int8)

    def save(self, dataset_store: DatasetStore) -> str:
        assert self.thumbnails is not None
        assert self.related_pairs is not None
        rows = {stamp: row for stamp, row in self.files.items() if isinstance(row, int)}
        return dataset_store.write_arrays(
            {
                "prints": self.fingerprints,
                "splits": self.splits,
                "copies": self.duplicate_pairs,
                "related": self.related_pairs,
                "groups": self.groups,
                "stamps": np.array(list(rows), np.uint64),
                "stamp_rows": np.array(list(rows.values()), np.int32),
                "faults": encode_json_array(
                    [item for item in self.files.items() if item[0] not in rows]
                ),
                **{f"thumbnail_{name}": part for name, part in self.thumbnails._asdict().items()},
            }
        )
