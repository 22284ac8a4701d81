"""Read labelled rows: the labels as training does, and the inputs as prediction does."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.config.data import GroupPattern
from trainshed.datasets.labels import UNASSIGNED
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots.example_index import ExampleMatch
from trainshed.datasets.snapshots.summary import MAX_LISTED_ITEMS, Note, SkippedInput
from trainshed.datasets.snapshots.summary_builder import get_skipped_findings
from trainshed.modalities.labelled import LabelledExamples, ModelInputs
from trainshed.modalities.source import SourceLocation
from trainshed.modalities.tabular.identifiers import OCCURRENCE_KEY
from trainshed.modalities.tabular.identity import compute_row_keys, count_distinct, is_key_in
from trainshed.modalities.tabular.inputs import convert_frames
from trainshed.modalities.tabular.labelled.keys import compute_input_keys
from trainshed.modalities.tabular.parsing.column_types import MultiFileColumn
from trainshed.modalities.tabular.parsing.given_splits import find_unlabelled_test_rows
from trainshed.modalities.tabular.parsing.reading import (
    encode_target_column,
    hash_groups,
    read_labelled_frames,
)
from trainshed.modalities.tabular.parsing.text import parse_labels
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.modalities.tabular.sources.table_files import TableSource
from trainshed.modalities.tabular.values import NO_GROUP
from trainshed.problems.model_card import ModelCard


class LabelledRows(LabelledExamples):
    def __init__(self, location: SourceLocation, source: TableSource) -> None:
        settings = location.settings
        notes: list[Note] = []
        self._frames, splits = read_labelled_frames(source.files, settings, notes)
        target_settings = settings.all_targets[0]
        labels = self._get_column(str(target_settings.column), "Name it with --label.")
        unlabelled = find_unlabelled_test_rows(labels.read_text(), splits, notes)
        target = encode_target_column(target_settings, labels, unlabelled, settings, notes)
        self._inputs: dict[Sequence[Column], ModelInputs] = {}
        names = pa.concat_arrays([frame.get_row_names() for frame in self._frames])
        self._rows = np.flatnonzero(target.labels != UNASSIGNED)
        if not len(self._rows):
            raise InputError(f"No row of {settings.source} has a label.")
        self.names, self.target = (
            names.take(self._rows).to_pylist(),
            target.select_examples(self._rows),
        )
        unlabelled = np.flatnonzero(target.labels == UNASSIGNED)
        skipped = [
            SkippedInput(input=name, reason="it has no label")
            for name in names.take(unlabelled[:MAX_LISTED_ITEMS]).to_pylist()
        ]
        self.findings = [note for note in notes if isinstance(note, Finding)]
        self.findings += get_skipped_findings(skipped, len(unlabelled))

    def read_inputs(self, card: ModelCard) -> ModelInputs:
        if card.columns not in self._inputs:
            batches = [
                batch for frame in self._frames for batch in convert_frames([frame], card.columns)
            ]
            errors = [error for batch in batches for error in batch.errors]
            self._inputs[card.columns] = ModelInputs(
                np.concatenate([batch.rows for batch in batches])[self._rows],
                [errors[row] for row in self._rows.tolist()],
            )
        return self._inputs[card.columns]

    def read_column(self, column: str | GroupPattern) -> np.ndarray:
        return self._get_column(column).read_categorical(parse_labels).decode_strings(self._rows)

    def find_duplicate_sets(self, card: ModelCard) -> np.ndarray:
        keys = self._compute_keys(card)
        if 2 * count_distinct(keys) < len(keys):  # equal by chance, so independent examples
            return np.arange(len(keys))
        return np.unique(keys, return_inverse=True)[1]

    def match_examples(self, card: ModelCard, snapshot: TableSnapshot) -> ExampleMatch | None:
        if OCCURRENCE_KEY in snapshot.values.key_columns:
            return None
        # An imported model may take so few columns that different rows are equal in them.
        full_card = card.model_copy(update={"columns": snapshot.columns})
        with suppress(InputError):
            self.read_inputs(full_card)
            card = full_card
        snapshot_keys = compute_row_keys(snapshot.values.cell_hashes, card.columns)
        return ExampleMatch.from_keys(self._compute_keys(card), snapshot_keys)

    def find_shared_groups(
        self, group: str | GroupPattern, snapshot: TableSnapshot, mask: np.ndarray
    ) -> np.ndarray:
        hashes = hash_groups(self._get_column(group))[self._rows]
        return is_key_in(hashes, snapshot.values.groups[mask]) & (hashes != NO_GROUP)

    def _compute_keys(self, card: ModelCard) -> np.ndarray:
        return compute_input_keys(self.read_inputs(card).values[:], card.columns)

    def _get_column(self, column: str | GroupPattern, remedy: str = "") -> MultiFileColumn:
        return MultiFileColumn(
            [(frame, frame.require_column(str(column), remedy)) for frame in self._frames]
        )
