"""The inputs that `suggest` may pick, gathered in bounded memory, and the file that lists them."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from trainshed.common.csv_text import escape_formula
from trainshed.inference.labelling import PredictionBatch
from trainshed.inference.review import OUT_OF_DISTRIBUTION, Reviewer
from trainshed.inference.selection import POOL_FACTOR, select_diverse
from trainshed.modalities.modality import InputBatch
from trainshed.modalities.registry import MODALITIES
from trainshed.problems.problem_type import PROBLEM_TYPES

RESERVED_COLUMNS = ("input", "predicted", "uncertainty")


class SuggestionPool(NamedTuple):
    """Each array has a row per input."""

    keys: np.ndarray
    """From `Modality.compute_input_keys`."""
    uncertainty: np.ndarray
    vectors: np.ndarray
    tasks: np.ndarray
    """Dicts of the output file's cells."""

    @classmethod
    def merge(cls, pools: Iterable[Self], count: int) -> Self:
        """Keep the distinct inputs that can be among `count` suggestions."""
        merged = cls(*map(np.concatenate, zip(*pools, strict=True)))
        rows = _find_most_uncertain(merged.keys, merged.uncertainty, count)
        return cls(*(array[rows] for array in merged))

    @classmethod
    def from_batch(
        cls,
        reviewer: Reviewer,
        inputs: InputBatch,
        batch: PredictionBatch,
        location: str,
        labelled_keys: np.ndarray,
        count: int,
    ) -> Self:
        """Leave out what is unreadable, out of distribution, repeated or in `labelled_keys`."""
        card, readable = reviewer.card, np.flatnonzero(batch.is_readable)
        modality, values = MODALITIES[card.modality], np.asarray(inputs.values)
        keys, target = modality.compute_input_keys(card, values), batch.targets[0]
        is_eligible = (batch.is_valid & (batch.review != OUT_OF_DISTRIBUTION))[readable]
        eligible = np.flatnonzero(is_eligible & ~np.isin(keys, labelled_keys))
        uncertainty = PROBLEM_TYPES[card.problem_type].compute_decision_closeness(
            card.targets[0], target.probabilities[readable[eligible]]
        )
        kept = _find_most_uncertain(keys[eligible], uncertainty, count)
        value_rows, rows = eligible[kept], readable[eligible[kept]]
        names = [batch.inputs[row] for row in rows]
        predicted = next(iter(target.fields.values()))[rows].astype(str).tolist()
        cells = modality.describe_for_labelling(card, location, names, values[value_rows])
        if card.id_column and inputs.ids is not None:
            cells = {card.id_column: [inputs.ids[row] for row in rows]} | cells
        columns = dict(
            zip(RESERVED_COLUMNS, (names, predicted, uncertainty[kept].tolist()), strict=True)
        )
        for name, column in cells.items():
            columns[f"{name} (column)" if name in RESERVED_COLUMNS else name] = column
        tasks = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        vectors = (
            reviewer.reference.compute_vectors(values[value_rows], batch.embeddings[value_rows])
            if reviewer.reference
            else target.probabilities[rows]
        )
        return cls(keys[value_rows], uncertainty[kept], vectors, np.array(tasks, object))

    def to_bytes(self) -> bytes:
        buffer, tasks = io.BytesIO(), json.dumps(self.tasks.tolist()).encode()
        np.savez(buffer, **self._replace(tasks=np.frombuffer(tasks, np.uint8))._asdict())
        return buffer.getvalue()

    @classmethod
    def from_file(cls, file: Path) -> Self:
        pool = cls(**np.load(file))
        return pool._replace(tasks=np.array(json.loads(pool.tasks.tobytes()), object))

    def select_tasks(self, count: int) -> list[dict[str, Any]]:
        return self.tasks[select_diverse(self.uncertainty, self.vectors, count)].tolist()


def write_tasks(tasks: Sequence[dict[str, Any]], path: Path) -> None:
    """Write a CSV file in which each row is a Label Studio task, and each column a variable."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        writer = csv.writer(stream)
        for row in [list(tasks[0]), *(list(task.values()) for task in tasks)]:
            writer.writerow(map(_format_cell, row))


def _format_cell(value: str | float) -> str:
    return escape_formula(value) if isinstance(value, str) else f"{value:.4g}"


def _find_most_uncertain(keys: np.ndarray, uncertainty: np.ndarray, count: int) -> np.ndarray:
    """Return the first row of each key, most uncertain first. Ties fall by key, so at random."""
    rows = np.unique(keys, return_index=True)[1]
    return rows[np.argsort(-uncertainty[rows], kind="stable")[: POOL_FACTOR * count]]
