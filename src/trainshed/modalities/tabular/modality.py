"""The tabular modality. Arrow is imported inside the methods: an unchanged run needs none."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.reading import DEFAULT_READING, ReadingSettings
from trainshed.config.targets import DEFAULT_TARGET_NAME
from trainshed.datasets.io.locations import canonicalize_location, is_within_root
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.labelled import LabelledExamples
from trainshed.modalities.modality import (
    BYTES_PER_BATCH,
    InputBatch,
    Modality,
    SnapshotRequest,
)
from trainshed.modalities.source import SourceLocation
from trainshed.modalities.tabular.input_names import get_model_input_names
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.modalities.tabular.sources.table_files import TableSource
from trainshed.problems.model_card import ModelCard

if TYPE_CHECKING:
    from trainshed.modalities.tabular.inputs import RowBatch

ROWS_PER_BATCH = 65_536
# Job startup takes longer than predicting 100,000 rows, so only memory bounds a shard.
MAX_ROWS_PER_SHARD, MAX_CELLS_PER_SHARD = 1_000_000, 20_000_000
COLUMN_RULES = {
    "number": "a float32 for each row; NaN if missing",
    "text": "a string for each row, in Unicode NFC with single spaces and 7.0 as 7; '' if missing",
    "time": "a float32 for each row: days since 1970-01-01 00:00, with the time of day as the "
    "fraction, after subtracting any UTC offset; NaN if missing",
}


class TabularModality(Modality):
    name, description, example_description = "tabular", "a table", "a row"
    version = 1
    snapshot_class = TableSnapshot
    unsupported_options = ("image_size", "augment", "scaling")
    scoring_batch_size = MAX_ROWS_PER_SHARD
    keras_adapter = "trainshed_jobs.modalities.tabular.adapter:TABULAR"
    explain_model = "trainshed_jobs.explain.report:explain_table_model"
    reference_class = "trainshed.monitoring.tabular:TableReference"

    def build_snapshot(
        self, request: SnapshotRequest, source: TableSource
    ) -> tuple[Snapshot, LedgerEntry]:
        from trainshed.modalities.tabular.snapshot_builder import build_table_snapshot

        return build_table_snapshot(
            request.dataset_store, source, request.settings, request.ledger_entry, request.previous
        )

    def read_labelled_examples(
        self,
        location: SourceLocation,
        source: TableSource,
        cards: Sequence[ModelCard],
        cleanup: ExitStack,
    ) -> LabelledExamples:
        from trainshed.modalities.tabular.labelled.rows import LabelledRows

        return LabelledRows(location, source)

    def compute_input_keys(self, card: ModelCard, values: Any) -> np.ndarray:
        from trainshed.modalities.tabular.labelled.keys import compute_input_keys

        return compute_input_keys(values, card.columns)

    def describe_input(self, card: ModelCard) -> dict[str, Any]:
        names = get_model_input_names([column.name for column in card.columns])
        columns = [
            column.model_dump() | {"input": name}
            for column, name in zip(card.columns, names, strict=True)
        ]
        return {"columns": columns, **COLUMN_RULES}

    def describe_for_labelling(
        self, card: ModelCard, location: str, names: Sequence[str], values: np.ndarray
    ) -> dict[str, list[str]]:
        return {column.name: _format_cells(column, values[column.name]) for column in card.columns}

    def check_output_location(self, input: str, output: str) -> None:
        if is_within_root(canonicalize_location(output), canonicalize_location(input)):
            raise InputError(
                f"The output {output} is inside the input directory {input} and would be read as "
                "a table. Choose a path outside that directory."
            )

    def get_shard_size(self, card: ModelCard) -> int:
        return min(MAX_ROWS_PER_SHARD, MAX_CELLS_PER_SHARD // len(card.columns))

    def create_shards(
        self,
        card: ModelCard,
        location: str,
        allowed: Sequence[str] | None,
        shard_size: int,
        settings: ReadingSettings = DEFAULT_READING,
    ) -> Iterator[bytes]:
        from trainshed.modalities.tabular.inputs import read_row_batches
        from trainshed.modalities.tabular.row_shards import serialize_row_shards

        batches = read_row_batches(location, card.columns, allowed, settings, card.id_column)
        return serialize_row_shards(batches, card.columns, shard_size)

    def read_shard(
        self,
        card: ModelCard,
        location: str,
        allowed: Sequence[str] | None,
        shard: bytes,
        settings: ReadingSettings = DEFAULT_READING,
    ) -> tuple[int, Iterator[InputBatch]]:
        from trainshed.modalities.tabular.row_shards import deserialize_row_shard

        table = deserialize_row_shard(shard, card.columns)
        return len(table), _split_into_batches([table], card)

    def read_objects(self, card: ModelCard, inputs: Any) -> Iterator[InputBatch]:
        from trainshed.modalities.tabular.labelled.objects import read_row_objects

        return _split_into_batches(read_row_objects(inputs, card), card)

    def write_objects(
        self, inputs: Any, labels: Sequence[str] | None, label: str | None, directory: Path
    ) -> tuple[str, str | None] | None:
        from trainshed.modalities.tabular.labelled.objects import write_table_source

        if labels is not None:
            label = label or DEFAULT_TARGET_NAME
        path = write_table_source(inputs, labels, str(label), directory)
        return (str(path), label) if path else None


TABULAR = TabularModality()


def _format_cells(column: Column, values: np.ndarray) -> list[str]:
    """Return text that parses to the model inputs `values`."""
    if column.kind == "text":
        return values.tolist()

    def format_number(value: np.float32) -> str:
        if column.kind == "number":
            return np.format_float_positional(value, trim="-")
        return str(np.datetime64(round(float(value) * 86_400), "s")).removesuffix("T00:00:00")

    return ["" if np.isnan(value) else format_number(value) for value in values]


def _split_into_batches(tables: Iterable["RowBatch"], card: ModelCard) -> Iterator[InputBatch]:
    """Yield batches whose predicted probabilities fit in `BYTES_PER_BATCH`."""
    batch_size = min(ROWS_PER_BATCH, BYTES_PER_BATCH // (4 * card.output_count))
    for table in tables:
        for start in range(0, len(table), batch_size):
            rows = slice(start, start + batch_size)
            errors = table.errors[rows]
            values = table.rows[rows][[error is None for error in errors]]
            yield InputBatch(table.inputs[rows], errors, values, table.ids and table.ids[rows])
