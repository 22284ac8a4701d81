"""Read the splits that a table or manifest gives, in its columns or its files' names."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trainshed.common.errors import InputError
from trainshed.common.finding_kinds.reading import POSSIBLE_SPLIT_COLUMN, UNLABELLED_SPLIT
from trainshed.config.data import DataSettings, GivenSplits
from trainshed.datasets.io.delimited import normalize_column_name
from trainshed.datasets.label_sets import EMPTY_SET
from trainshed.datasets.labels import (
    SPLIT_COLUMNS,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    UNASSIGNED,
    VALIDATION,
    parse_split_name,
)
from trainshed.datasets.snapshots.summary import Note, format_truncated_list
from trainshed.datasets.targets import normalise_integer
from trainshed.modalities.tabular.parsing.column_types import MultiFileColumn
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.text import MISSING_TOKENS

SPLIT_COLUMN_PATTERN = re.compile(
    f"(data|train(val(id(ation)?)?)?test|official)?({'|'.join(SPLIT_COLUMNS)})(id|type|name)?"
)
FLAG_PATTERN = re.compile(
    f"(is|in|usefor|for)?({'|'.join(SPLIT_NAMES)})(set|split|data|image|row|flag)?"
)
POSSIBLE_FEATURE_PATTERN = re.compile(
    f"(phase|usage)(id|type|name)?|setid|is(valid|dev)|{'|'.join(SPLIT_NAMES)}"
)
"""Names of split columns that are also common names of features."""
TRUE_TOKENS, FALSE_TOKENS = {"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"}
PLACEHOLDER_LABELS = {"", "-1", "-1.0", "?", EMPTY_SET, *MISSING_TOKENS}
MAX_SPLIT_CODES = 3


def read_split_columns(
    columns: Sequence[MultiFileColumn],
    settings: DataSettings,
    has_features: bool,
    notes: list[Note],
) -> dict[str, np.ndarray]:
    """Map the name of each of `columns` that gives splits to its rows' splits, int8 (row_count,).

    Without `has_features`, as in a manifest, a doubtful name cannot be that of an input.
    """
    kept_names = set(map(normalize_column_name, settings.keep))
    splits, flags = {}, {}
    for column in columns:
        name = normalize_column_name(column.name)
        is_doubtful = has_features and bool(POSSIBLE_FEATURE_PATTERN.fullmatch(name))
        if settings.splits:
            if name == normalize_column_name(settings.splits.column):
                splits[column.name] = _apply_declared_values(column, settings.splits)
        elif name in kept_names:
            continue
        elif SPLIT_COLUMN_PATTERN.fullmatch(name):
            is_required = name == "split" and not has_features
            if (parsed := _parse_split_names(column, is_required)) is not None:
                splits[column.name] = parsed
            elif _has_split_codes(column) and is_doubtful:
                notes.append(_create_possible_split_finding(column))
            elif _has_split_codes(column) and not POSSIBLE_FEATURE_PATTERN.fullmatch(name):
                splits[column.name] = _parse_split_codes(column)
        elif (match := FLAG_PATTERN.fullmatch(name)) and (flag := _parse_flag(column)) is not None:
            if is_doubtful:
                notes.append(_create_possible_split_finding(column))
            else:
                flags[column.name] = (SPLIT_NAMES[match[2]], flag)
    if settings.splits and not splits:
        raise InputError(
            f"{settings.source} has no column {settings.splits.column!r} without another role. "
            "Check `splits`."
        )
    for name, (split, flag) in flags.items():
        unflagged = TRAIN if split != TRAIN else TEST if len(flags) == 1 else UNASSIGNED
        splits[name] = np.select([flag == 1, flag == 0], [split, unflagged], UNASSIGNED)
    notes += [f"The column {name!r} defines the splits." for name in splits]
    return splits


def is_split_column_name(name: str) -> bool:
    name = normalize_column_name(name)
    return bool(SPLIT_COLUMN_PATTERN.fullmatch(name) or FLAG_PATTERN.fullmatch(name))


def merge_splits(file_splits: np.ndarray, column_splits: dict[str, np.ndarray]) -> np.ndarray:
    """Return each row's split: the most held-out that a column gives, or else its file's."""
    splits = np.max([np.full_like(file_splits, UNASSIGNED), *column_splits.values()], axis=0)
    return np.where(splits == UNASSIGNED, file_splits, splits).astype(np.int8)


def parse_file_splits(paths: Sequence[str]) -> list[int]:
    """Return each file's split from names such as `train.csv` and `test/`, if they give splits."""
    splits = [parse_split_name(path.rpartition(".")[0]) for path in paths]
    return splits if TRAIN in splits and max(splits) > TRAIN else [UNASSIGNED] * len(paths)


def is_unlabelled_file(
    path: str, all_paths: Sequence[str], frame: TableFrame, label_column: str, notes: list[Note]
) -> bool:
    """Return whether `path` is a competition's test or submission file beside a training file."""
    splits = dict(zip(all_paths, map(parse_split_name, all_paths), strict=True))
    if splits[path] == TRAIN or TRAIN not in splits.values():
        return False
    name = frame.find_column(label_column)
    lacks_labels = splits[path] > TRAIN and (not name or _are_placeholders(frame.read_text(name)))
    if is_unlabelled := lacks_labels or "submission" in path.lower():
        notes.append(UNLABELLED_SPLIT.create_finding(f"{path} is unlabelled, and not used.", path))
    return is_unlabelled


def find_unlabelled_test_rows(
    labels: pa.Array, splits: np.ndarray, notes: list[Note]
) -> np.ndarray:
    """Return a mask of the given test rows if all their `labels` are placeholders, or of none."""
    is_test = splits == TEST
    if not (is_test.any() and _are_placeholders(labels.filter(is_test))):
        return np.zeros_like(is_test)
    message = f"The {is_test.sum():,} given test examples are unlabelled, and not used."
    notes.append(UNLABELLED_SPLIT.create_finding(message, "test"))
    return is_test


def _are_placeholders(labels: pa.Array) -> bool:
    return set(labels.unique().to_pylist()) <= PLACEHOLDER_LABELS


def _apply_declared_values(column: MultiFileColumn, declared: GivenSplits) -> np.ndarray:
    values, codes = column.read_categorical()
    values = [value.lower() for value in values]
    splits = np.array([TRAIN if value else UNASSIGNED for value in values], np.int8)
    for split, listed in ((VALIDATION, declared.validation), (TEST, declared.test)):
        listed_values = [normalise_integer(str(value).lower()) for value in listed]
        if listed and not set(listed_values) & set(values):
            raise InputError(
                f"`splits` lists {format_truncated_list(listed)}, but the column {column.name!r} "
                f"has only {format_truncated_list(sorted(values))}."
            )
        splits[np.isin(values, listed_values)] = split
    return splits[codes]


def _parse_split_names(column: MultiFileColumn, is_required: bool) -> np.ndarray | None:
    """Return each row's split if the values are names of splits; otherwise None."""
    values, codes = column.read_categorical()
    splits = np.array([SPLIT_NAMES.get(value.lower(), UNASSIGNED) for value in values], np.int8)
    invalid = [index for index, value in enumerate(values) if value and splits[index] == UNASSIGNED]
    if invalid and (TRAIN in splits or (is_required and not _has_split_codes(column))):
        raise InputError(
            f"{column.describe_row_location(int(np.argmax(codes == invalid[0])))} has invalid "
            f"split {values[invalid[0]]!r}. Use train, validation, test or an empty cell, declare "
            f"the values in `splits`, or rename the column {column.name!r}."
        )
    return None if invalid or (splits == UNASSIGNED).all() else splits[codes]


def _has_split_codes(column: MultiFileColumn) -> bool:
    values = {value.lower() for value in column.read_categorical().categories} - {""}
    is_code = [re.fullmatch(r"-?\d|true|false", value) for value in values]
    return 1 < len(values) <= MAX_SPLIT_CODES and all(is_code)


def _parse_split_codes(column: MultiFileColumn) -> np.ndarray:
    """Read 0, 1 and 2 as train, validation and test, if 0 is the commonest. Refuse other codes."""
    values, codes = column.read_categorical()
    if set(values) - {""} == {"0", "1", "2"}:
        splits = np.array([int(value or UNASSIGNED) for value in values], np.int8)[codes]
        if np.mean(splits[splits != UNASSIGNED] == TRAIN) >= 0.5:
            return splits
    raise InputError(
        f"The column {column.name!r} seems to give splits as {', '.join(sorted(values))}. State "
        f"which are held out, as in `splits: {{column: {column.name}, test: [{max(values)}]}}`, or "
        "add it to `keep` if it does not give splits."
    )


def _parse_flag(column: MultiFileColumn) -> np.ndarray | None:
    """Return 1, 0 or -1 (empty) for each row of a boolean column; None for any other column."""
    values, codes = column.read_categorical()
    tokens = [value.lower() for value in values]
    if not (TRUE_TOKENS & {*tokens} and {*tokens} <= {*TRUE_TOKENS, *FALSE_TOKENS, ""}):
        return None
    return np.array([int(token in TRUE_TOKENS) if token else -1 for token in tokens])[codes]


def _create_possible_split_finding(column: MultiFileColumn) -> Note:
    message = f"The column {column.name!r} is an input, but it may mark held-out examples."
    return POSSIBLE_SPLIT_COLUMN.create_finding(message, column.name)
