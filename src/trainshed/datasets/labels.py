"""Per-example annotations, and the names by which sources refer to splits."""

import re
from typing import NamedTuple

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
UNASSIGNED = -1

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}
SPLIT_COLUMNS = ("split", "set", "subset", "dataset", "partition", "phase", "usage")
MISSING_TOKENS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
)
"""Tokens that programs write for an empty cell. `None` and `?` may be real categories."""


class ExampleTime(NamedTuple):
    column: str
    value: float
    """NaN if the cell is empty."""


class Annotation(NamedTuple):
    label: str
    split: int = UNASSIGNED
    """The user-given split, or `UNASSIGNED`."""
    group: str = ""
    extra_labels: tuple[str, ...] = ()
    """Labels for the targets after the first, if those have their own columns."""
    time: ExampleTime | None = None


class Target(NamedTuple):
    name: str
    classes: tuple[str, ...]
    """The strata by which examples are split and checked, such as a number's quantile ranges."""
    outputs: tuple[str, ...] = ()
    """The names of the model's outputs, unless they are `classes`."""

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.outputs or self.classes


def parse_split_name(name: str) -> int:
    """Return the split that a word in `name` denotes, as in `seg_test`, `x_val` or `TrainSet`.

    Return `UNASSIGNED` if there is no such word, or if words denote different splits.
    """
    words = (
        re.sub("(data)?(set|images)?$", "", word) for word in re.findall("[a-z]+", name.lower())
    )
    splits = {SPLIT_NAMES.get(word) for word in words} - {None}
    return split if len(splits) == 1 and (split := splits.pop()) is not None else UNASSIGNED


def get_natural_sort_key(label: str) -> tuple[list[str], str]:
    """Return a sort key that orders digit runs numerically, so that 2 precedes 10."""
    parts = re.split("([0-9]+)", label)
    return [part.zfill(20) if index % 2 else part for index, part in enumerate(parts)], label
