"""Decide which of a table's feature columns are inputs, identifiers and an entity's id."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.data import ENTITY_COLUMN, IDENTIFIER_COLUMN
from trainshed.config.data import DataSettings
from trainshed.datasets.schema import Column
from trainshed.modalities.tabular import entities, identifiers
from trainshed.modalities.tabular.identity import compute_row_keys, count_distinct, is_key_in
from trainshed.modalities.tabular.ledger import RowLedger
from trainshed.modalities.tabular.parsing.reading import ParsedTable, hash_groups
from trainshed.modalities.tabular.values import Features, TableValues


class ColumnRoles(NamedTuple):
    values: TableValues
    """With its final key columns and groups."""
    inputs: tuple[Column, ...]
    id_columns: list[Column]
    findings: list[Finding]
    changes_units: bool
    """Whether an inference links or separates rows differently from the recorded splits."""


class _EntityColumn(NamedTuple):
    column: Column
    groups: np.ndarray
    """The hash of each row's entity; uint64, shape (row_count,)."""
    is_recorded: bool
    """Whether an earlier snapshot was grouped by it."""


def assign_column_roles(
    parsed: ParsedTable, rows: np.ndarray, settings: DataSettings, ledger: RowLedger
) -> ColumnRoles:
    """Return the roles for the usable `rows` of `parsed`, int (row_count,)."""
    columns = tuple(parsed.features)
    values = TableValues(
        parsed.features | parsed.retired_features, columns, parsed.groups
    ).take_rows(rows)
    features = {column: values.columns[column] for column in columns}
    target = parsed.targets[0].select_examples(rows)
    hashes = {column: values.cell_hashes[column] for column in columns}
    row_keys = compute_row_keys(hashes, columns)
    distinct_count = count_distinct(row_keys)
    id_columns = identifiers.find_identifier_columns(features, distinct_count)
    inferred = [column for column in columns if column.name not in parsed.kept_names]

    entity_column, changes_units, findings = None, False, []
    if not (settings.group or settings.id_column) and (
        entity := _find_entity_column(parsed, rows, features, row_keys, target.labels, ledger)
    ):
        entity_column, changes_units = entity.column, not entity.is_recorded
        values = replace(values, groups=entity.groups)
        message = (
            f"The column {entity_column.name!r} identifies entities with several rows, so each "
            "entity's rows share a split and the column is not an input."
        )
        findings.append(ENTITY_COLUMN.create_finding(message, entity_column.name))

    excluded = [c for c in inferred if c in id_columns or c == entity_column]
    if len(excluded) == len(columns):
        if (
            all(c.kind == "text" or identifiers.ID_NAME_PATTERN.search(c.name) for c in id_columns)
            and not entity_column
        ):
            raise InputError(
                f"{settings.source} has nothing to learn from: {id_columns[0].name!r} has a unique "
                "value in nearly every row. If it names images, set `image_column` and keep them "
                "below the file's directory; if it is an input, add it to `keep`."
            )
        excluded = []
    findings += [
        IDENTIFIER_COLUMN.create_finding(
            f"The column {column.name!r} is not an input, because it looks like an identifier: "
            "nearly every row has a unique value.",
            column.name,
        )
        for column in excluded
        if column != entity_column
    ]
    key_columns = identifiers.select_key_columns(hashes, id_columns, distinct_count)
    occurrence_keys = identifiers.build_occurrence_keys(
        {column: hashes[column] for column in key_columns}, target
    )
    if occurrence_keys and ledger.key_schemas:
        changes_units |= ledger.key_schemas[-1].cell_hashes.keys() == set(key_columns)
    values = replace(
        values,
        columns=values.columns | occurrence_keys,
        key_columns=(*key_columns, *occurrence_keys),
    )
    inputs = tuple(column for column in columns if column not in excluded)
    return ColumnRoles(values, inputs, id_columns, findings, changes_units)


def _find_entity_column(
    parsed: ParsedTable,
    rows: np.ndarray,
    features: Features,
    row_keys: np.ndarray,
    labels: np.ndarray,
    ledger: RowLedger,
) -> _EntityColumn | None:
    """Return the first column whose entities are recorded in `ledger` or can be memorised."""
    distinct_rows = np.unique(row_keys, return_index=True)[1]
    inferred = {c: cells for c, cells in features.items() if c.name not in parsed.kept_names}
    for column in entities.list_entity_candidates(inferred):
        groups = hash_groups(parsed.raw_columns[column.name])[rows]
        is_recorded = bool(is_key_in(groups, ledger.groups).any())
        sample = np.zeros_like(groups)
        sample[distinct_rows] = groups[distinct_rows]
        if is_recorded or entities.is_memorisable(column, sample, features, labels):
            return _EntityColumn(column, groups, is_recorded)
    return None
