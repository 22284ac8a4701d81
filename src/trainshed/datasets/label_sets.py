"""Sets of labels, as text such as `glass|wet`, as indicator arrays and as a 0/1 column each."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from trainshed.common.errors import InputError
from trainshed.datasets.io.delimited import find_column_index
from trainshed.datasets.labels import MISSING_TOKENS, get_natural_sort_key

SEPARATOR = "|"
EMPTY_SET = "[]"
"""The cell of an example to which no label applies, as an empty cell means unlabelled."""
INDICATOR_VALUES = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", ""), False),
}


def split_label_set(text: str) -> list[str]:
    return text.split(SEPARATOR) if text else []


def encode_label_sets(label_sets: Sequence[Iterable[str]], labels: Sequence[str]) -> np.ndarray:
    """Return bool (len(label_sets), len(labels))."""
    indices = {name: index for index, name in enumerate(labels)}
    indicators = np.zeros((len(label_sets), len(labels)), bool)
    for row, names in enumerate(label_sets):
        for name in names:
            indicators[row, indices[name]] = True
    return indicators


def format_label_sets(indicators: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Map `indicators`, (n, len(labels)), to text (n,), with each set in natural order."""
    order = sorted(range(len(labels)), key=lambda index: get_natural_sort_key(labels[index]))
    label_sets: list[list[str]] = [[] for _ in range(len(indicators))]
    for row, label in np.argwhere(indicators[:, order] > 0).tolist():
        label_sets[row].append(labels[order[label]])
    return np.array([*map(SEPARATOR.join, label_sets)], str)


def find_indicator_columns(label: str, column_names: Sequence[str]) -> list[str]:
    """Return the columns that `label` lists, as comma-separated names or patterns such as `tag_*`.

    The result is empty if `label` is the name of one column, which then holds whole sets, or
    if nothing matches.
    """
    if find_column_index(label, column_names) is not None:
        return []
    selected: list[str] = []
    unmatched = []
    for pattern in map(str.strip, label.split(",")):
        index = find_column_index(pattern, column_names)
        matches = [name for name in column_names if fnmatchcase(name, pattern)]
        selected += matches or ([] if index is None else [column_names[index]])
        unmatched += [pattern] * (index is None and not matches)
    if selected and unmatched:
        raise InputError(f"No column matches {unmatched[0]!r} of `label`. Correct or remove it.")
    return list(dict.fromkeys(selected))


def join_indicator_columns(
    columns: Iterable[tuple[str, Sequence[str], np.ndarray]], describe_row: Callable[[int], str]
) -> list[str]:
    """Return each row's label set, from each column's (name, distinct cells, index per row).

    A row is unlabelled if all of its cells are empty, or if one is a missing-value token.
    """
    names, indicators, is_missing = [], [], np.zeros(1, bool)
    is_empty = np.ones(1, bool)
    for name, cells, codes in columns:
        if SEPARATOR in name:
            raise InputError(f"The label column {name!r} has {SEPARATOR!r} in its name. Rename it.")
        for index, cell in enumerate(cells):
            if cell.lower() not in INDICATOR_VALUES and cell not in MISSING_TOKENS:
                raise InputError(
                    f"{describe_row(int(np.argmax(codes == index)))} has {cell!r} in the label "
                    f"column {name!r}; expected 0 or 1."
                )
        names.append(name)
        indicators.append(
            np.array([INDICATOR_VALUES.get(cell.lower(), False) for cell in cells])[codes]
        )
        is_empty = is_empty & np.array([not cell for cell in cells])[codes]
        is_missing = is_missing | np.array([cell in MISSING_TOKENS for cell in cells])[codes]
    matrix = np.column_stack(indicators)
    # The trailing separator prevents the detection of another one, such as a comma in a name.
    texts = np.strings.add(format_label_sets(matrix, names), SEPARATOR)
    return np.where(is_empty | is_missing, "NA", texts).tolist()
