"""Roboflow's multi-label classification export: a `_classes.csv` with a 0/1 column per class."""

import posixpath
import re

from trainshed.config.data import DataSettings
from trainshed.datasets.label_sets import INDICATOR_VALUES, find_indicator_columns
from trainshed.modalities.image.readers.label_format import IMAGE_COLUMN, LabelFormat, create_frame
from trainshed.modalities.image.readers.manifest import has_label_column
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.given_splits import is_split_column_name
from trainshed.modalities.tabular.parsing.sheets import read_full_frame
from trainshed.modalities.tabular.parsing.stray_labels import is_group_name

FILE_NAME = "_classes.csv"
FLAGS = {"0", "1"}
UNLABELLED_COLUMN = "Unlabeled"


def read_classes(file: TableFile, settings: DataSettings) -> TableFrame | None:
    frame = read_full_frame(file, ["filename"])
    name_column = frame.find_column("filename") or next(iter(frame.columns), "")
    columns = {name: frame.read_text(name).to_pylist() for name in frame.columns}
    names = columns.pop(name_column, [])
    classes = [name for name, cells in columns.items() if {*cells} <= FLAGS]
    if classes != list(columns):
        is_export = posixpath.basename(file.entry.key).lower() == FILE_NAME
        if not is_export or settings.all_targets[0].column or has_label_column(frame, settings):
            return None  # an ordinary manifest
        for name, cells in columns.items():
            _check_flags(name, cells, frame)
    if not classes:
        return None
    target_columns = {
        name
        for column in filter(None, (target.column for target in settings.all_targets))
        for name in (column, *find_indicator_columns(column, classes))
    }
    # The column of a class such as `train` must not be read as a given split.
    omitted = set(filter(is_split_column_name, classes)) - target_columns
    records = []
    for index, name in enumerate(names):
        record = {key: cells[index] for key, cells in columns.items() if key not in omitted}
        labels = [label for label in classes if columns[label][index] == "1"]
        if "group" in classes or not is_group_name(record.get("group", "")):
            record["group"] = _get_source_image(name, file.name)
        records.append(
            record
            | {IMAGE_COLUMN: name, "label": None if labels == [UNLABELLED_COLUMN] else labels}
        )
    return create_frame(file, records, settings)


def _check_flags(name: str, cells: list[str], frame: TableFrame) -> None:
    """Reject a class column with invalid cells, which would otherwise be read as metadata."""
    values = [cell.lower() for cell in cells if cell]
    is_class = sum(value in INDICATOR_VALUES for value in values) > len(values) / 2
    for line, cell in zip(frame.line_numbers.tolist(), cells, strict=True):
        if is_class and cell not in FLAGS:
            raise ValueError(
                f"line {line} has {cell[:60]!r} in the column {name!r}; a Roboflow class column "
                "holds only 0 and 1. Correct the cell, or remove the column."
            )


def _get_source_image(name: str, file_name: str) -> str:
    """Augmented versions of one image are named `NAME.rf.HASH.jpg`, and stay in one split."""
    return f"{file_name} {re.sub(r'[.]rf[.][0-9a-f]+[.]\w+$', '', name)}"


ROBOFLOW = LabelFormat(name="Roboflow", order=30, suffixes=(FILE_NAME,), read=read_classes)
