"""Read the labels, splits, groups and times of a manifest: a table with one row per image."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainshed.common.errors import InputError
from trainshed.common.finding_kinds.data import MISSING_VALUE_CLASS
from trainshed.config.data import NO_TIME_COLUMN, DataSettings, GroupPattern
from trainshed.datasets.io.files import normalize_unicode
from trainshed.datasets.io.time_columns import (
    ExampleTimes,
    has_dates,
    parse_if_times,
    read_example_times,
    select_time_column,
)
from trainshed.datasets.labels import UNASSIGNED, Annotation, ExampleTime
from trainshed.datasets.limits import check_file_count
from trainshed.datasets.snapshots.summary import Note
from trainshed.datasets.targets import normalise_integer
from trainshed.modalities.image.readers.path_labels import SUBFOLDER, extract_group
from trainshed.modalities.tabular.parsing.column_types import MultiFileColumn
from trainshed.modalities.tabular.parsing.frame import TableFrame, describe_columns
from trainshed.modalities.tabular.parsing.given_splits import (
    find_unlabelled_test_rows,
    merge_splits,
    parse_file_splits,
    read_split_columns,
)
from trainshed.modalities.tabular.parsing.label_columns import (
    merge_indicator_columns,
    normalise_label_column,
)
from trainshed.modalities.tabular.parsing.stray_labels import correct_stray_labels, is_group_name
from trainshed.modalities.tabular.parsing.text import MISSING_TOKENS

PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "image", "input")
LABEL_COLUMNS = ("label", "class", "category", "labels")
INVISIBLE_CHARACTER_TABLE = str.maketrans({"\u00a0": " ", "\ufeff": "", "\0": ""})
"""Removes export artifacts that would create a second class or group with the same visible name."""


class Manifest(NamedTuple):
    frame: TableFrame
    image_column: str
    paths: list[str]
    """Each row's image, relative to the source's directory unless it is outside it."""


class ManifestRow(NamedTuple):
    path: str
    annotation: Annotation | None


def find_first_column(frame: TableFrame, names: Iterable[str]) -> str | None:
    return next(filter(None, map(frame.find_column, names)), None)


def get_label_column_names(settings: DataSettings) -> list[tuple[str, ...]]:
    """Return the accepted names of each target's column."""
    return [(target.column,) if target.column else LABEL_COLUMNS for target in settings.all_targets]


def has_label_column(frame: TableFrame, settings: DataSettings) -> bool:
    return bool(find_first_column(frame, get_label_column_names(settings)[0]))


def annotate_manifests(
    manifests: Sequence[Manifest], settings: DataSettings, notes: list[Note]
) -> list[ManifestRow]:
    """Return the distinct rows of `manifests`; raise `InputError` if one is malformed."""
    paths = [path for manifest in manifests for path in manifest.paths]
    check_file_count(len(paths), settings.source)
    frames = [merge_indicator_columns(manifest.frame, settings) for manifest in manifests]
    for names in get_label_column_names(settings):
        frames = [
            normalise_label_column(f, find_first_column(f, names), settings, notes) for f in frames
        ]

    def require_column(names: Sequence[str], remedy: str) -> MultiFileColumn:
        return MultiFileColumn(
            [(f, find_first_column(f, names) or f.require_column(names[0], remedy)) for f in frames]
        )

    targets = [
        require_column(names, "Name the label column with `label`.")
        for names in get_label_column_names(settings)
    ]
    roles = {manifests[0].image_column: "image"} | {column.name: "target" for column in targets}
    if isinstance(settings.group, GroupPattern):
        groups = [extract_group(path, settings.group) for path in paths]
    elif settings.group == SUBFOLDER:
        groups = [posixpath.basename(posixpath.dirname(path)) for path in paths]
    elif settings.group or all(frame.find_column("group") for frame in frames):
        column = require_column([settings.group or "group"], "Check `group`.")
        groups = [name if is_group_name(name) else "" for name in _read_names(column)]
        roles.setdefault(column.name, "group")
    else:
        groups = [""] * len(paths)

    others = [
        require_column([name], "")
        for name in frames[0].columns
        if name not in roles and all(frame.has_text(name) for frame in frames)
    ]
    column_splits = read_split_columns(others, settings, False, notes)
    file_splits = parse_file_splits([frame.file_name for frame in frames])
    splits = merge_splits(np.repeat(file_splits, [len(frame) for frame in frames]), column_splits)
    if settings.time_column not in (None, NO_TIME_COLUMN):
        others = [require_column([str(settings.time_column)], "Check `time_column`.")]
    times = _read_times(others, settings)
    roles |= dict.fromkeys(column_splits, "split") | ({times.column: "time"} if times else {})
    notes += describe_columns(frames[0], roles, {})

    labels = [
        correct_stray_labels(cells, np.arange(len(cells)), target_settings, notes)
        if settings.has_classes
        else ["" if cell in MISSING_TOKENS else cell for cell in cells]
        for cells, target_settings in zip(
            map(_read_names, targets), settings.all_targets, strict=True
        )
    ]
    notes += [
        MISSING_VALUE_CLASS.create_finding(f"{name!r} is a class of {column.name}.", name)
        for column, cells in zip(targets, labels, strict=True)
        for name in sorted(MISSING_TOKENS.intersection(cells))
        if settings.has_classes
    ]
    unlabelled = find_unlabelled_test_rows(pa.array(labels[0], pa.string()), splits, notes)
    splits[unlabelled] = UNASSIGNED
    rows = [
        ManifestRow(
            path,
            Annotation(label, split, normalise_integer(group), tuple(extra_labels))
            if label and not is_unlabelled
            else None,
        )
        for path, split, group, is_unlabelled, label, *extra_labels in zip(
            paths, splits.tolist(), groups, unlabelled.tolist(), *labels, strict=True
        )
    ]
    if times is None:
        return list(dict.fromkeys(rows))
    return [
        ManifestRow(path, annotation and annotation._replace(time=ExampleTime(times.column, time)))
        for (path, annotation), time in dict(zip(rows, times.values.tolist(), strict=True)).items()
    ]


def read_paths(frame: TableFrame, column: str, directory: str) -> list[str]:
    """Return the normalized cells of `column`, relative to `directory` if they are below it."""
    cells, paths = frame.read_text(column).to_pylist(), []
    for line, cell in zip(frame.line_numbers.tolist(), cells, strict=True):
        if not cell or "\n" in cell or "\r" in cell:
            problem = "a line break in its path" if cell else "no path"
            raise InputError(f"{frame.file_name}: line {line} has {problem}. Correct or remove it.")
        paths.append(normalize_path(cell, directory))
    return paths


def normalize_path(cell: str, directory: str) -> str:
    path = cell.replace("\\", "/").removeprefix(f"{directory.rstrip('/')}/")
    return posixpath.normpath(path) if "://" not in path else path


def _read_names(column: MultiFileColumn) -> list[str]:
    """Return the cells of a column of labels or groups, as typed."""
    cells = column.read_text().to_pylist()
    names = {
        cell: normalize_unicode(cell).translate(INVISIBLE_CHARACTER_TABLE).strip()
        for cell in set(cells)
    }
    if broken := [cells.index(cell) for cell in names if re.search("[\r\n]", cell)]:
        raise InputError(
            f"{column.describe_row_location(min(broken))} has a line break in a value. Remove it, "
            "or close the quotation mark."
        )
    return [names[cell] for cell in cells]


def _read_times(columns: Sequence[MultiFileColumn], settings: DataSettings) -> ExampleTimes | None:
    """Return each row's time: from the only column if `time_column` is set, or else detected."""
    if settings.time_column == NO_TIME_COLUMN:
        return None
    if settings.time_column:
        [column] = columns
        return read_example_times(
            column.name, column.read_text(), settings.date_order, column.describe_row_location
        )
    candidates = {
        column.name: parsed.seconds
        for column in columns
        if (parsed := parse_if_times(column.name, column.read_text(), settings.date_order))
        and has_dates(parsed.seconds)
    }
    selected = select_time_column(candidates)
    return ExampleTimes(selected, candidates[selected]) if selected else None
