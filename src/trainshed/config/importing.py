"""What a user states about an existing model that is imported."""

from collections import Counter

from pydantic import Field, field_validator

from trainshed.config.base import ConfigSection, Scaling
from trainshed.config.targets import NonEmptyText

NO_TRAINING_DATA = "none"


class ImportSettings(ConfigSection):
    model: str = Field(min_length=1)
    """Path or `s3://` URL of a `.keras` file."""
    classes: tuple[NonEmptyText, ...] = ()
    """The names of the model's outputs. Defaults to the data's classes, sorted."""
    columns: tuple[NonEmptyText, ...] = ()
    """A table model's columns, in the order of its inputs. Defaults to the inputs' names."""
    scaling: Scaling | None = None
    """The pixel range that an image model expects. Defaults to the one with the lowest loss."""
    trained_on: NonEmptyText | None = None
    """The source that the model trained and validated on, or `none` if it shares no example with
    the project. By default, it may have seen every example that the project has at the import.
    """

    @field_validator("classes")
    @classmethod
    def _validate_distinct(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := [name for name, count in Counter(classes).items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} is listed more than once")
        return classes
