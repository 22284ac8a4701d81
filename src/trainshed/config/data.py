"""Project file keys that locate the examples and control how they are read."""

from collections import Counter
from itertools import combinations
from pathlib import Path
from re import Pattern
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, PositiveInt, Tag, field_validator, model_validator

from trainshed.common.environment import resolve_location
from trainshed.config.base import ConfigSection, ImageSize, UnitFraction
from trainshed.config.reading import ReadingSettings
from trainshed.config.targets import (
    DEFAULT_TARGET_NAME,
    MAX_TARGETS,
    NonEmptyText,
    Regrouping,
    TargetSettings,
)

NO_TIME_COLUMN = "none"


def _get_location_tag(value: Any) -> str:
    return "[several]" if isinstance(value, list | tuple) else "[one]"


Location = Annotated[str, Field(min_length=1)]
# Tags limit a validation failure to one message; bracketed tags are omitted from its key path.
Locations = Annotated[
    Annotated[Location, Tag("[one]")]
    | Annotated[tuple[Location, ...], Field(min_length=1), Tag("[several]")],
    Discriminator(_get_location_tag),
]


class GroupPattern(ConfigSection):
    pattern: Pattern[str]
    """Regular expression whose first capture group, matched on the file name, is the group id."""


class GivenSplits(ConfigSection):
    column: NonEmptyText
    validation: tuple[str | bool | int, ...] = ()
    """The column's values that mark validation examples."""
    test: tuple[str | bool | int, ...] = ()
    """The values that mark test examples. Any other value marks a training example."""


class DataSettings(ReadingSettings):
    data: Locations
    """Path or `s3://` URL of class directories, an archive, a manifest, an `.npz` file, a table or
    a directory of tables. Multiple tables may be given as a list.
    """
    problem_type: str = "classification"
    """Validated by `Project`, since this package cannot import the registry."""
    label: str | None = None
    """The label column of a table or manifest. For `multilabel`, also a list of 0/1 columns, or a
    pattern such as `tag_*`.
    """
    group: str | GroupPattern | None = None
    """Groups kept within one split: a column or, for images, `subfolder` or `{pattern: ...}`."""
    splits: GivenSplits | None = None
    """The column of a table or manifest that gives the splits, and its held-out values."""
    time_column: NonEmptyText | None = None
    """The column of a table or manifest by which the splits are chronological, or `none` for
    random splits. By default, detected among the columns of dates.
    """
    date_order: Literal["day_first", "month_first"] | None = None
    """How to read dates such as 01/02/2024 if the column's other values do not determine it."""
    class_level: PositiveInt | None = None
    """The depth of the class directories below `data`, from 1. By default, detected."""
    image_size: ImageSize | None = None
    """Side length or `[height, width]` in pixels. By default, inferred from the images."""
    colour: bool | None = None
    """Whether model inputs are RGB. Defaults to true unless every image is greyscale."""
    max_set_aside: UnitFraction = 0.1
    """Maximum fraction of a class excluded as leaks or label conflicts before the run fails."""
    regroup: Regrouping | None = None
    """Maps each new class to the labels that it merges. Other labels are unchanged."""
    targets: tuple[TargetSettings, ...] = Field(default=(), max_length=MAX_TARGETS)
    """Targets of a multi-output model. The gate uses the first."""
    ignore: tuple[NonEmptyText, ...] = ()
    """Table columns excluded from the model's inputs."""
    id_column: NonEmptyText | None = None
    """The table column that identifies a row or an entity. It is not an input, and rows with one
    value share a split unless `group` is set.
    """
    keep: tuple[NonEmptyText, ...] = ()
    """Table columns that are inputs even if they look like identifiers."""
    text_columns: tuple[NonEmptyText, ...] = ()
    """Numeric table columns to read as categorical, such as postcodes."""
    file_column: NonEmptyText | None = None
    """Name of an added table column holding each row's file name without its extension, for use as
    a label, target or group.
    """

    @model_validator(mode="after")
    def _validate_targets(self) -> Self:
        if self.regroup and self.targets:
            raise ValueError("with `targets`, put `regroup` inside the target that it is for")
        [(name, count)] = Counter(target.name for target in self.all_targets).most_common(1)
        if count > 1:
            raise ValueError(f"{count} targets are called {name!r}; give each its own `name`")
        for first, second in combinations(self.all_targets, 2):
            if (first.column, first.regroup) == (second.column, second.regroup):
                raise ValueError(
                    f"the targets {first.name!r} and {second.name!r} have the same labels; "
                    "give one a `column` or `regroup`"
                )
        return self

    @field_validator("label", mode="before", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _join_label_columns(cls, label: Any) -> Any:
        return ",".join(map(str, label)) if isinstance(label, list) else label

    @property
    def has_classes(self) -> bool:
        """Whether each distinct label is a class, so that rare or numerous ones are suspect."""
        return self.problem_type == "classification"

    @property
    def locations(self) -> tuple[str, ...]:
        return (self.data,) if isinstance(self.data, str) else self.data

    @property
    def source(self) -> str:
        """The comma-separated locations, for messages."""
        return ", ".join(self.locations)

    def resolve_locations(self, base_directory: Path) -> Self:
        """Return a copy with relative `data` paths resolved against `base_directory`."""
        paths = tuple(resolve_location(location, base_directory) for location in self.locations)
        return self.model_copy(update={"data": paths[0] if isinstance(self.data, str) else paths})

    @property
    def all_targets(self) -> tuple[TargetSettings, ...]:
        """At least one target, each with `name` set, and `column` unless the source supplies it."""
        targets = self.targets or (TargetSettings(regroup=self.regroup),)
        resolved = []
        for target in targets:
            column = target.column or self.label
            name = (target.name or column) if len(targets) > 1 else None
            resolved.append(
                target.model_copy(update={"column": column, "name": name or DEFAULT_TARGET_NAME})
            )
        return tuple(resolved)

    @property
    def loss_weights(self) -> tuple[float, ...]:
        return tuple(target.weight for target in self.all_targets)
