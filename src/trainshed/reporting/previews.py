"""How the report displays examples, dispatched on the snapshot's class."""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.reporting.thumbnails import Thumbnail, load_thumbnails, sample_class_thumbnails


class TableRow(NamedTuple):
    input: str
    cells: dict[str, str]


@singledispatch
def load_previews(
    snapshot: Snapshot, rows: np.ndarray, split: str
) -> Sequence[Thumbnail | TableRow]:
    """Return a preview of the examples at the indices `rows` of `split`."""
    raise NotImplementedError(f"The report has no preview for the modality {snapshot.modality}.")


@singledispatch
def sample_class_previews(snapshot: Snapshot) -> dict[str, list[Thumbnail]]:
    """Return a few training examples of each class, if the modality has a compact preview."""
    return {}


load_previews.register(ImageSnapshot, load_thumbnails)
sample_class_previews.register(ImageSnapshot, sample_class_thumbnails)


@load_previews.register
def _load_table_rows(snapshot: TableSnapshot, rows: np.ndarray, split: str) -> list[TableRow]:
    inputs, names = snapshot.get_examples(split).inputs, [c.name for c in snapshot.columns]
    return [
        TableRow(str(inputs[row]), dict(zip(names, map(_format_cell, values), strict=True)))
        for row, values in zip(rows, snapshot.get_rows(split)[rows].tolist(), strict=True)
    ]


def _format_cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return "" if np.isnan(value) else np.format_float_positional(np.float32(value), trim="-")
