"""Read a project's table and assign each column its role: target, group, split or feature."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.common.errors import InputError
from trainshed.common.finding_kinds.data import EMPTY_COLUMN
from trainshed.common.progress import track_progress
from trainshed.config.data import DataSettings
from trainshed.config.targets import TargetSettings
from trainshed.datasets import limits
from trainshed.datasets.io.delimited import normalize_column_name
from trainshed.datasets.io.time_columns import ExampleTimes
from trainshed.datasets.labels import (
    TEST,
    UNASSIGNED,
    get_natural_sort_key,
)
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots import checks
from trainshed.datasets.snapshots.summary import Note
from trainshed.datasets.targets import EncodedTarget, normalise_integer
from trainshed.modalities.tabular.identity import hash_text
from trainshed.modalities.tabular.parsing.column_types import MultiFileColumn, infer_feature
from trainshed.modalities.tabular.parsing.files import TableFile, get_relative_paths
from trainshed.modalities.tabular.parsing.frame import TableFrame, describe_columns
from trainshed.modalities.tabular.parsing.given_splits import (
    find_unlabelled_test_rows,
    is_unlabelled_file,
    merge_splits,
    parse_file_splits,
    read_split_columns,
)
from trainshed.modalities.tabular.parsing.label_columns import (
    merge_indicator_columns,
    normalise_label_column,
)
from trainshed.modalities.tabular.parsing.malformed_rows import (
    drop_faulty_rows,
    find_missing_header,
)
from trainshed.modalities.tabular.parsing.row_times import read_row_times
from trainshed.modalities.tabular.parsing.sheets import (
    estimate_table_shape,
    read_frames,
    read_full_frame,
)
from trainshed.modalities.tabular.parsing.stray_labels import correct_stray_labels, is_group_name
from trainshed.modalities.tabular.parsing.text import parse_labels
from trainshed.modalities.tabular.values import NO_GROUP, Categorical
from trainshed.problems.problem_type import PROBLEM_TYPES

LABEL_REMEDY = "Check `label`; if these are not the names, set `header_line` or `column_names`."


@dataclass(frozen=True)
class ParsedTable:
    """All non-empty rows of a table, in file order."""

    inputs: pa.Array
    features: dict[Column, np.ndarray | Categorical]
    retired_features: dict[Column, np.ndarray | Categorical]
    """Columns that only earlier models use, parsed as the kind that those models expect."""
    targets: list[EncodedTarget]
    given_splits: np.ndarray
    groups: np.ndarray
    times: ExampleTimes | None
    notes: list[Note]
    raw_columns: dict[str, MultiFileColumn]
    """The unparsed cells of the features, by name."""
    kept_names: set[str]
    """The columns of `keep`."""


def read_table(
    files: Sequence[TableFile],
    settings: DataSettings,
    historical_columns: Sequence[Column],
    previous_time_column: str | None,
) -> ParsedTable:
    """Parse `files` as one table. `historical_columns` are the inputs of earlier models."""
    notes: list[Note] = []
    frames, file_splits = read_labelled_frames(files, settings, notes)

    def require_column(name: str, remedy: str) -> MultiFileColumn:
        return MultiFileColumn([(frame, frame.require_column(name, remedy)) for frame in frames])

    targets = [require_column(str(item.column), "Check `label`.") for item in settings.all_targets]
    group = require_column(str(settings.group), "Check `group`.") if settings.group else None
    ids = require_column(settings.id_column, "Check `id_column`.") if settings.id_column else None
    role_columns = [*targets, *filter(None, [group, ids])]
    group = group or ids
    reserved = {(frame.file_name, name) for item in role_columns for frame, name in item.parts}
    for name in filter(None, [*settings.ignore, settings.file_column]):
        matches = {
            (frame.file_name, actual_name)
            for frame in frames
            if (actual_name := frame.find_column(name))
        }
        if not matches:
            frames[0].require_column(name, "Check `ignore`.")
        reserved |= matches
    text_names = {
        require_column(name, "Check `text_columns`.").name for name in settings.text_columns
    }

    frames = [
        frame.infer_number_format(
            [
                n
                for n in frame.columns
                if (frame.file_name, n) not in reserved and n not in text_names
            ]
        )
        for frame in frames
    ]
    features: dict[Column, np.ndarray | Categorical] = {}
    raw_columns = {column.name: column for column in _collect_feature_columns(frames, reserved)}
    column_splits = read_split_columns(list(raw_columns.values()), settings, True, notes)
    given_splits = merge_splits(file_splits, column_splits)
    unlabelled = find_unlabelled_test_rows(targets[0].read_text(), given_splits, notes)
    given_splits[unlabelled] = UNASSIGNED
    labellings = [
        encode_target_column(target_settings, column, unlabelled, settings, notes)
        for target_settings, column in zip(settings.all_targets, targets, strict=True)
    ]
    for column in raw_columns.values():
        if column.name in column_splits:
            continue
        if column.name in text_names:
            features[Column(name=column.name, kind="text")] = column.read_categorical()
        else:
            key, values = infer_feature(column, settings.date_order, notes)
            if isinstance(values, Categorical) or not np.isnan(values).all():
                features[key] = values
            else:
                message = f"The column {column.name!r} is empty, so it is ignored."
                notes.append(EMPTY_COLUMN.create_finding(message, column.name))
    if not features:
        raise InputError(
            f"{settings.source} has no feature columns. Its columns are "
            f"{frames[0].format_column_names()}; target, group and ignored columns are not "
            "features."
        )
    roles = {column.name: "group" for column in filter(None, [group])}
    roles |= {column.name: "id" for column in filter(None, [ids])}
    roles |= dict.fromkeys(column_splits, "split") | {column.name: "target" for column in targets}
    notes += describe_columns(frames[0], roles, {column.name: column.kind for column in features})
    return ParsedTable(
        inputs=pa.concat_arrays([frame.get_row_names() for frame in frames]),
        features=features,
        retired_features=_read_retired_features(historical_columns, features, frames),
        targets=labellings,
        given_splits=given_splits,
        groups=hash_groups(group) if group else np.full(len(given_splits), NO_GROUP, np.uint64),
        times=None
        if TEST in given_splits
        else read_row_times(frames, features, settings, previous_time_column, notes),
        notes=notes,
        raw_columns=raw_columns,
        kept_names={require_column(name, "Check `keep`.").name for name in settings.keep},
    )


def read_labelled_frames(
    files: Sequence[TableFile], settings: DataSettings, notes: list[Note]
) -> tuple[list[TableFrame], np.ndarray]:
    """Return the labelled files' frames, and the split that each row's file name gives."""
    target_names = [target.column for target in settings.all_targets if target.column]
    if len(target_names) < len(settings.all_targets):
        column_list = next(read_frames(files[0], target_names)).format_column_names()
        raise InputError(
            f"{settings.source} is a table, so `label` (or --label) must name the column to "
            f"predict. Its columns are {column_list}."
        )
    limits.check_table_bytes(sum(file.entry.size for file in files), settings.source)
    shapes = [estimate_table_shape(file, target_names) for file in files]
    row_count = sum(row_count for row_count, _ in shapes)
    limits.check_table_shape(
        row_count, max(column_count for _, column_count in shapes), settings.source
    )

    with track_progress("Reading rows", row_count) as advance:
        frames = [
            _add_file_column(read_full_frame(file, target_names, advance), file, settings)
            for file in files
        ]
    if not any(frames):
        raise InputError(f"{settings.source} has no rows below its header.")
    frames = [merge_indicator_columns(frame, settings) for frame in frames]
    paths = get_relative_paths(files)
    frames_by_path = {
        path: drop_faulty_rows(frame, notes)
        for path, frame in zip(paths, frames, strict=True)
        if not is_unlabelled_file(path, paths, frame, target_names[0], notes)
    }
    frames, splits = list(frames_by_path.values()), parse_file_splits(list(frames_by_path))
    if max(splits) != UNASSIGNED:
        notes.append("The file names define the splits.")
    for frame in frames:
        notes += find_missing_header(frame, frame.require_column(target_names[0], LABEL_REMEDY))
    for name in target_names:
        frames = [normalise_label_column(f, f.find_column(name), settings, notes) for f in frames]
    return frames, np.repeat(np.array(splits, np.int8), [len(frame) for frame in frames])


def _add_file_column(frame: TableFrame, file: TableFile, settings: DataSettings) -> TableFrame:
    """Add the `file_column`, holding the file's stem, if it is configured."""
    if not (name := settings.file_column):
        return frame
    if frame.find_column(name):
        raise InputError(f"{file.name} has a column {name!r}. Change `file_column`.")
    return replace(frame, columns=frame.columns | {name: pa.repeat(file.stem, len(frame))})


def encode_target_column(
    target_settings: TargetSettings,
    column: MultiFileColumn,
    unlabelled: np.ndarray,
    settings: DataSettings,
    notes: list[Note],
) -> EncodedTarget:
    values, codes = parse_labels(pc.if_else(unlabelled, "", column.read_text()))
    if settings.has_classes:
        if len(values) > limits.MAX_CLASSES + 1:  # fail before the slow sort
            checks.check_label_column(column.name, values, len(codes), settings)
        values = correct_stray_labels(values, codes, target_settings, notes)
    return PROBLEM_TYPES[settings.problem_type].encode_target(target_settings, values, codes)


def _collect_feature_columns(
    frames: list[TableFrame], reserved: set[tuple[str, str]]
) -> list[MultiFileColumn]:
    """Return the columns without another role, sorted by name. Every file must have them."""
    columns, reserved = [], set(reserved)
    for frame in frames:
        for name in frame.columns:
            if (frame.file_name, name) not in reserved:
                remedy = f"Add it, as {frame.file_name} has it, or list it in `ignore`."
                columns.append(
                    MultiFileColumn(
                        [
                            (other, other.require_column(name, remedy, frame.columns))
                            for other in frames
                        ]
                    )
                )
                reserved.update(
                    (other.file_name, actual_name) for other, actual_name in columns[-1].parts
                )
    return sorted(columns, key=lambda column: get_natural_sort_key(column.name))


def hash_groups(column: MultiFileColumn) -> np.ndarray:
    """Return a uint64 hash of each cell, or `NO_GROUP` for an empty one; shape (row_count,)."""
    values, codes = column.read_categorical(parse_labels)
    if not any(values):
        raise InputError(f"The column {column.name!r} is empty. Check `group`.")
    prefix = normalize_column_name(column.name)
    hashes = [
        hash_text(f"{prefix} {normalise_integer(value)}") if is_group_name(value) else NO_GROUP
        for value in values
    ]
    return np.array(hashes, np.uint64)[codes]


def _read_retired_features(
    historical_columns: Sequence[Column], in_use: Container[Column], frames: list[TableFrame]
) -> dict[Column, np.ndarray | Categorical]:
    features: dict[Column, np.ndarray | Categorical] = {}
    names = {column.name for column in historical_columns}
    for column in (column for column in historical_columns if column not in in_use):
        parts = [
            (frame, actual_name)
            for frame in frames
            if (actual_name := frame.find_column(column.name, names))
        ]
        if len(parts) == len(frames):
            features[column] = MultiFileColumn(parts).read_values(column)
    return features
