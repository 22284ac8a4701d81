"""The form of a model's inputs."""

from collections.abc import Iterable, Sized
from itertools import accumulate, pairwise
from typing import Any, Literal

from pydantic import BaseModel, Field

MAX_WHITE_LEVEL = 65535

InputShape = tuple[Any, ...]
"""Height, width and channels, or a table's number of columns."""


DateOrder = Literal["day_first", "month_first"]


class Column(BaseModel, frozen=True):
    name: str
    kind: Literal["number", "text", "time"]
    date_order: DateOrder | None = Field(default=None, exclude_if=lambda order: order is None)
    """How training read dates such as 01/02/2024. Not compared: it does not affect the values."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and (self.name, self.kind) == (other.name, other.kind)

    def __hash__(self) -> int:
        return hash((self.name, self.kind))


class InputSchema(BaseModel, frozen=True):
    input_shape: tuple[int, ...]
    """Height, width and channels, or the number of `columns`."""
    columns: tuple[Column, ...] = ()
    white: int = MAX_WHITE_LEVEL
    """White level of 16-bit image files."""
    id_column: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """A table's column that is copied to the predictions. The model does not receive it."""

    @property
    def modality(self) -> str:
        return get_modality_name(has_columns=bool(self.columns))


def get_modality_name(*, has_columns: bool) -> str:
    """Infer the modality of a stored record, which does not name it."""
    return "tabular" if has_columns else "image"


def get_target_slices(classes_per_target: Iterable[Sized]) -> list[slice]:
    """Return each target's column slice in the concatenated model output."""
    return [
        slice(*bounds) for bounds in pairwise(accumulate(map(len, classes_per_target), initial=0))
    ]
