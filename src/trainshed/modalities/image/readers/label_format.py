"""The interface of a labelling tool's export, and what its implementations share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainshed.common.registry import Registry
from trainshed.config.data import DataSettings
from trainshed.datasets.label_sets import SEPARATOR
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.problems.problem_type import PROBLEM_TYPES

IMAGE_COLUMN = "image"


@dataclass(frozen=True, kw_only=True)
class LabelFormat:
    name: str
    order: int
    """If a directory has files of several formats, the lowest is used."""
    suffixes: tuple[str, ...]
    read: Callable[[TableFile, DataSettings], TableFrame | None]
    """Return a manifest with an `IMAGE_COLUMN`, or None if the file has another format."""
    matches_base_names: bool = False
    """Whether its paths are those of the tool's server, whose directories mean nothing here."""


LABEL_FORMATS = Registry[LabelFormat](
    "label format", LabelFormat, "trainshed.modalities.image.label_formats"
)


def create_frame(
    file: TableFile, records: Sequence[Mapping[str, object]], settings: DataSettings
) -> TableFrame:
    """Return a manifest of `records`, numbered from 1. A list holds an image's labels."""
    names = dict.fromkeys([IMAGE_COLUMN, *(name for record in records for name in record)])
    columns = {name: format_cells([item.get(name) for item in records], settings) for name in names}
    return TableFrame(file.name, np.arange(len(records)) + 1, columns)


def format_cells(values: Sequence[object], settings: DataSettings) -> pa.Array:
    """Return `values` as a manifest's text. In a column of lists, None is an unlabelled image."""
    has_label_sets = PROBLEM_TYPES[settings.problem_type].has_label_sets and any(
        isinstance(value, list) for value in values
    )

    def format_cell(value: object) -> str:
        if value is None:
            return "NA" if has_label_sets else ""
        items = value if isinstance(value, list) else [value]
        text = SEPARATOR.join(sorted({str(item).strip() for item in items}))
        # A final separator prevents the detection of another one, such as a comma in a name.
        return text + SEPARATOR if text and has_label_sets else text

    return pa.array(map(format_cell, values), pa.string())
