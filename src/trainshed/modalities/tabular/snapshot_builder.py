"""Build the snapshot of a new or changed table."""

import hashlib
import json

import numpy as np

from trainshed.common.progress import log_progress
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS, TEST, UNASSIGNED
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots import checks
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.example_index import ExampleIndex, ExampleMatch
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.datasets.snapshots.summary import PROGRESS_LOG_THRESHOLD, SkippedInput
from trainshed.datasets.snapshots.summary_builder import (
    count_changes,
    get_skipped_findings,
    summarise_snapshot,
)
from trainshed.datasets.snapshots.time_splits import apply_time_column
from trainshed.datasets.splits.assignment import SplitRequest, assign_splits
from trainshed.datasets.splits.components import find_components
from trainshed.datasets.splits.late_groups import MIN_HOLDOUT_FRACTION, REASSIGNED_NOTE
from trainshed.modalities.tabular.column_roles import assign_column_roles
from trainshed.modalities.tabular.identity import compute_row_keys
from trainshed.modalities.tabular.ledger import RowLedger
from trainshed.modalities.tabular.notes import build_table_notes
from trainshed.modalities.tabular.parsing.files import get_non_table_findings
from trainshed.modalities.tabular.parsing.reading import ParsedTable, read_table
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.modalities.tabular.sources.table_files import TableSource
from trainshed.modalities.tabular.values import NO_GROUP, TableValues, get_missing_mask
from trainshed.problems.recognition import check_problem_type

MAX_LISTED_SKIPS = 1_000
NO_PAIRS = np.empty((0, 2), np.int64)


def build_table_snapshot(
    dataset_store: DatasetStore,
    source: TableSource,
    settings: DataSettings,
    head: LedgerEntry | None,
    previous: TableSnapshot | None,
) -> tuple[TableSnapshot, LedgerEntry]:
    """Store a snapshot of `source`; return it with the ledger head that the caller must commit."""
    ledger = RowLedger()
    if head and dataset_store.has_blob(head.state):
        ledger = RowLedger.load(dataset_store, head)
    elif previous:  # the ledger's state is lost
        ledger.record_splits(previous.values, previous.example_index.splits)
    previous_time_column = previous.record.time_column if previous else None
    parsed = read_table(source.files, settings, ledger.historical_columns, previous_time_column)
    rows, skipped = _select_usable_rows(parsed, settings)
    if len(rows) >= PROGRESS_LOG_THRESHOLD:
        log_progress(f"Splitting and storing {len(rows):,} rows")
    roles = assign_column_roles(parsed, rows, settings, ledger)
    values, columns = roles.values, roles.inputs

    # Stratification needs an order that depends only on the rows' values.
    keys, row_hashes = (
        compute_row_keys(values.cell_hashes, values.key_columns),
        compute_row_keys(values.cell_hashes, values.columns),
    )
    order = _sort_rows(
        keys,
        [
            row_hashes,
            *(target.compute_label_codes()[rows] for target in parsed.targets),
            values.groups,
        ],
    )
    rows, keys, row_hashes, values = (
        rows[order],
        keys[order],
        row_hashes[order],
        values.take_rows(order),
    )

    units = _compute_split_units(keys, values.groups)
    strata = parsed.targets[0].select_examples(rows).labels
    request = SplitRequest(units, strata, parsed.given_splits[rows])
    recorded_splits = _get_recorded_splits(ledger, values, units, roles.id_columns, previous)
    if roles.changes_units and ledger.key_schemas:
        # The recorded splits are invalid. The gate excludes what the champion has trained on.
        recorded = recorded_splits[units]
        min_test_count = MIN_HOLDOUT_FRACTION * np.sum(recorded != UNASSIGNED)
        if np.sum(recorded == TEST) < min_test_count or not values.groups.any():
            ledger = RowLedger(historical_columns=ledger.historical_columns)
            recorded_splits[:] = UNASSIGNED
            parsed.notes.append(REASSIGNED_NOTE)
    splits = assign_splits(request, recorded_splits, NO_PAIRS, NO_PAIRS).splits
    skipped += _report_split_conflicts(parsed, rows, units, splits, settings)
    withheld, groups = np.zeros(len(rows), bool), units
    if parsed.times:
        splits, withheld, groups, time_notes = apply_time_column(
            parsed.times.column,
            parsed.times.values[rows],
            request,
            recorded_splits[units],
            splits,
            parsed.targets[0].select_examples(rows),
            settings,
        )
        parsed.notes.extend(time_notes)
    assigned = np.flatnonzero(splits != UNASSIGNED)
    assigned_values = values if len(assigned) == len(rows) else values.take_rows(assigned)
    ledger.record_splits(assigned_values, splits[assigned])
    if len(kept := assigned[~withheld[assigned]]) < len(rows):
        rows, keys, row_hashes, groups, splits = (
            array[kept] for array in (rows, keys, row_hashes, groups, splits)
        )
        values = values.take_rows(kept)

    primary, *extra_targets = (target.select_examples(rows) for target in parsed.targets)
    contents = np.column_stack([keys, row_hashes]).astype(">u8").tobytes().hex().encode()
    table = ExampleIndex(
        classes=primary.target.classes,
        contents=np.frombuffer(contents, "S32"),
        inputs=parsed.inputs.take(rows).to_pylist(),
        labels=primary.labels,
        splits=splits,
        groups=groups.astype(np.int32),
        former_contents=np.empty(0, "S32"),
        former_groups=np.empty(0, np.int32),
        target=primary.target.name,
        secondary_targets=tuple(extra_targets),
        outputs=primary.target.outputs,
        values=primary.values,
    )
    checks.check_splits(table, head is not None, settings, "rows")

    identity_json = json.dumps(
        [table.compute_snapshot_id(), [column.model_dump() for column in columns]]
    )
    snapshot_id = hashlib.sha256(identity_json.encode()).hexdigest()[:16]
    notes = build_table_notes(table, values, columns, previous) + parsed.notes + roles.findings
    notes += [*source.notes, *get_non_table_findings(source.other_file_names)]
    notes += get_skipped_findings(skipped, len(parsed.inputs) - len(assigned))
    changed = None
    if previous:
        match = ExampleMatch.from_keys(*values.compute_matching_keys(previous.values))
        changed = count_changes(table, snapshot_id, previous, match)
    snapshot = TableSnapshot.write(
        dataset_store,
        snapshot_id,
        table,
        table.to_csv(np.argsort(rows)),
        shape=(len(columns),),
        source=settings.source,
        summary=summarise_snapshot(table, settings, skipped, [], changed, notes),
        columns=columns,
        time_column=parsed.times.column if parsed.times else None,
        values=dataset_store.write_arrays(values.to_arrays()),
    )
    return snapshot, LedgerEntry(
        number=head.number + 1 if head else 1,
        state=ledger.save(dataset_store),
        snapshot=snapshot_id,
        seen=source.digest,
        usual_shape=None,
    )


def _get_recorded_splits(
    ledger: RowLedger,
    values: TableValues,
    units: np.ndarray,
    id_columns: list[Column],
    previous: TableSnapshot | None,
) -> np.ndarray:
    """Return each unit's recorded split. An edited row is found by its id or its other cells."""
    splits = ledger.get_recorded_splits(values, units)
    if previous is None:
        return splits
    known_ids = [column for column in id_columns if column in previous.values.columns]
    searches = [values.find_edited_rows(previous.values, column) for column in known_ids]
    if not previous.record.time_column:  # the same values on a later date are a new row
        searches.append(values.find_corrected_rows(previous.values))
    for matches in searches:
        edited = (matches >= 0) & (splits[units] == UNASSIGNED)
        splits[units[edited]] = previous.example_index.splits[matches[edited]]
    return splits


def _select_usable_rows(
    parsed: ParsedTable, settings: DataSettings
) -> tuple[np.ndarray, list[SkippedInput]]:
    """Return the indices of rows with a label and a feature value, and the skipped rows."""
    unlabelled = parsed.targets[0].labels == UNASSIGNED
    blank = np.ones(len(unlabelled), bool)
    for values in parsed.features.values():
        blank &= get_missing_mask(values)
    skipped_rows = np.flatnonzero(unlabelled | blank)[:MAX_LISTED_SKIPS]
    skipped = [
        SkippedInput(input=name, reason=f"it has no {'label' if unlabelled[row] else 'values'}")
        for row, name in zip(
            skipped_rows, parsed.inputs.take(skipped_rows).to_pylist(), strict=True
        )
    ]
    rows = np.flatnonzero(~unlabelled & ~blank)
    for target_settings, labelling in zip(settings.all_targets, parsed.targets, strict=True):
        selected = labelling.select_examples(rows)
        check_problem_type(selected, target_settings, settings)
        classes = selected.target.classes
        checks.check_label_column(str(target_settings.column), classes, len(rows), settings)
    return rows, skipped


def _sort_rows(keys: np.ndarray, tie_breakers: list[np.ndarray]) -> np.ndarray:
    """Return the indices that sort `keys`, applying `tie_breakers` only to the few equal keys."""
    order = np.argsort(keys)
    equal = keys[order][1:] == keys[order][:-1]
    tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
    rows = np.sort(order[tied])
    order[tied] = rows[np.lexsort([sort_key[rows] for sort_key in reversed([keys, *tie_breakers])])]
    return order


def _compute_split_units(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a unit id per row of sorted `keys`; duplicates and rows of one group share it."""
    units = np.cumsum(np.append(False, keys[1:] != keys[:-1]))
    if not (grouped := groups != NO_GROUP).any():
        return units
    nodes = units[-1] + 1 + np.unique(groups[grouped], return_inverse=True)[1]
    components = find_components(nodes.max() + 1, np.column_stack([units[grouped], nodes]))
    return np.unique(components[units], return_inverse=True)[1]


def _report_split_conflicts(
    parsed: ParsedTable,
    rows: np.ndarray,
    units: np.ndarray,
    splits: np.ndarray,
    settings: DataSettings,
) -> list[SkippedInput]:
    """Describe rows dropped because a duplicate or group member has a different given split."""
    kept = np.flatnonzero(splits != UNASSIGNED)
    kept_by_unit = np.zeros(units.max() + 1, int)
    kept_by_unit[units[kept]] = kept

    def describe_conflict(index: int) -> SkippedInput:
        kept_index = kept_by_unit[units[index]]
        return SkippedInput(
            input=parsed.inputs[rows[index]].as_py(),
            reason=f"a duplicate of or in the same group as "
            f"{parsed.inputs[rows[kept_index]].as_py()}, "
            f"which is in the {SPLITS[splits[kept_index]]} split",
        )

    dropped, primary = np.flatnonzero(splits == UNASSIGNED), parsed.targets[0].select_examples(rows)
    dropped = dropped[np.argsort(rows[dropped])]
    checks.check_excluded_fraction(
        dropped, describe_conflict, primary.labels, primary.target.classes, settings, "rows"
    )
    return [describe_conflict(index) for index in dropped[:MAX_LISTED_SKIPS]]
