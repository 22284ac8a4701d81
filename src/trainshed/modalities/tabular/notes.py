"""Notes and findings about a table's columns, for the snapshot summary."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.data import (
    HIGH_CARDINALITY_COLUMN,
    LEAKING_COLUMN,
    MISSING_VALUE_CLASS,
    UNGROUPED_EXAMPLES,
)
from trainshed.datasets.labels import TRAIN, Target
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots.example_index import ExampleIndex
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.datasets.snapshots.summary import Note, format_truncated_list
from trainshed.datasets.targets import EncodedTarget
from trainshed.modalities.tabular.leakage import find_leaks
from trainshed.modalities.tabular.parsing.text import MISSING_TOKENS
from trainshed.modalities.tabular.values import NO_GROUP, Categorical, TableValues

HIGH_CARDINALITY_THRESHOLD = 1_000
MAX_CHECKED_LABELS = 20


def build_table_notes(
    table: ExampleIndex,
    values: TableValues,
    columns: Sequence[Column],
    previous: Snapshot | None,
) -> list[Note]:
    notes: list[Note] = [
        f"{description} columns ({len(names):,}): {format_truncated_list(names)}."
        for kind, description in (("number", "Numeric"), ("time", "Time"), ("text", "Categorical"))
        if (names := [column.name for column in columns if column.kind == kind])
    ]
    if previous:
        for description, checked, reference in (
            ("Added", columns, previous.columns),
            ("Removed", previous.columns, columns),
        ):
            if names := [column.name for column in checked if column not in reference]:
                notes.append(f"{description} feature columns: {format_truncated_list(names)}.")
    if 0 < (ungrouped_count := np.count_nonzero(values.groups == NO_GROUP)) < len(values.groups):
        message = f"Rows without a group, which are split individually: {ungrouped_count:,}."
        notes.append(UNGROUPED_EXAMPLES.create_finding(message))
    notes += [
        MISSING_VALUE_CLASS.create_finding(f"{name!r} is a class of {target.name}.", name)
        for target in table.targets
        for name in target.output_names
        if name in MISSING_TOKENS
    ]
    return [*notes, *_generate_column_findings(table, values, columns)]


def _generate_column_findings(
    table: ExampleIndex,
    values: TableValues,
    columns: Sequence[Column],
) -> Iterator[Finding]:
    features = {column: values.columns[column] for column in columns}
    for column, cells in features.items():
        if isinstance(cells, Categorical) and len(cells.categories) > HIGH_CARDINALITY_THRESHOLD:
            yield HIGH_CARDINALITY_COLUMN.create_finding(
                f"The column {column.name!r} has {len(cells.categories):,} categories, and models "
                "distinguish only the frequent ones.",
                column.name,
            )
    keys = table.contents.astype("S16")
    rows = np.flatnonzero((table.splits == TRAIN) & np.append(True, keys[1:] != keys[:-1]))
    leaks: dict[Column, Finding] = {}
    for predicted, labelling in _list_checked_targets(table):
        for column, score_with, score_without in find_leaks(
            features, labelling, table.groups, rows
        ):
            message = (
                f"The column {column.name!r} may leak {predicted}: a quick model's balanced "
                f"accuracy is {score_with:.1%} with it and {score_without:.1%} without it."
            )
            leaks.setdefault(column, LEAKING_COLUMN.create_finding(message, column.name))
    yield from leaks.values()


def _list_checked_targets(table: ExampleIndex) -> Iterator[tuple[str, EncodedTarget]]:
    """Yield a description and classes for each target, or for its most frequent labels."""
    for encoded in table.encoded_targets:
        indicators = encoded.list_indicators()[:MAX_CHECKED_LABELS]
        for name, column in indicators:
            yield (
                f"the label {name!r}",
                EncodedTarget(Target(name, ("0", "1")), column.astype(np.int32)),
            )
        if not indicators:
            noun = f"the target {encoded.target.name!r}" if table.secondary_targets else "the label"
            yield f"the range of {noun}" if encoded.is_continuous else noun, encoded
