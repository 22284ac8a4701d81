"""Project file keys for Airflow automation: scheduled retraining, prediction and notification."""

from typing import Annotated, Any, Literal

from croniter import CroniterBadDateError, croniter
from pydantic import AfterValidator, Field, JsonValue, PositiveInt

from trainshed.config.base import ConfigSection, UnitFraction
from trainshed.config.data import Locations
from trainshed.config.targets import NonEmptyText

CRON_PRESETS = ("@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")
PROMOTION_SCHEDULE = "promotion"
DEFAULT_TOLERANCE = 0.02


def _is_cron(text: str) -> bool:
    try:
        return (
            len(text.split()) == 5 and croniter.is_valid(text) and bool(croniter(text).get_next())
        )
    except CroniterBadDateError:  # valid syntax that never fires, such as 30 February
        return False


def _validate_schedule(value: Any) -> Any:
    if isinstance(value, str) and value not in CRON_PRESETS and not _is_cron(value):
        raise ValueError(
            f'expected five cron fields matching a real date, such as "0 3 * * 1", '
            f"one of {', '.join(CRON_PRESETS)}, or a list of Airflow assets"
        )
    return value


def _validate_prediction_schedule(value: Any) -> Any:
    return value if value == PROMOTION_SCHEDULE else _validate_schedule(value)


Assets = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1)]
Schedule = Annotated[str | Assets | None, AfterValidator(_validate_schedule)]


class Prediction(ConfigSection):
    input: str = Field(min_length=1)
    """Images or rows to predict: a file, a directory or an `s3://` prefix."""
    query: str | None = None
    """The SELECT statement to run, if `input` is a Postgres URL or an Airflow connection."""
    output: str = Field(pattern=r"\.(csv|parquet)$")
    """The `.csv` or `.parquet` file to write."""
    overwrite: bool = False
    """Replace `output` even if it is not an unmodified file that Trainshed wrote."""
    schedule: Annotated[str | Assets | None, AfterValidator(_validate_prediction_schedule)] = None
    """Same values as the project's `schedule`, or `promotion` to run on each new champion."""
    shard_size: PositiveInt | None = None
    """Inputs per task. Defaults to 10,000 images or up to 1,000,000 rows."""


class Monitoring(ConfigSection):
    labels: Locations | None = None
    """Labelled copies of predicted inputs, in any form that `data` accepts. Defaults to `data`."""
    label: NonEmptyText | None = None
    """The label column of `labels`, if it differs from the project's."""
    query: NonEmptyText | None = None
    """The SELECT statement, if the source is a database."""
    schedule: Schedule = None
    """When to join new labels. Same values as the project's `schedule`."""
    tolerance: UnitFraction = DEFAULT_TOLERANCE
    """A fall smaller than this fraction of the reported score is ignored."""
    retrain: bool = False
    """Whether a fall starts the training DAG."""


class Notification(ConfigSection):
    when: Literal["promotion", "failure", "score_fall"]
    """The event to report."""
    notifier: str = Field(pattern=r"^\w+(\.\w+)+$")
    """The import path of an Airflow notifier class."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Its keyword arguments. Credentials belong in an Airflow connection, not here."""


class AutomationSettings(ConfigSection):
    schedule: Schedule = None
    """When to retrain: a cron string (UTC), a preset such as `@weekly`, or a list of assets."""
    predict: Prediction | None = None
    """Default inputs and output of the prediction DAG."""
    monitor: Monitoring | None = None
    """Scoring of earlier predictions against labels that arrive later."""
    notify: tuple[Notification, ...] = ()
    """Notifications to send on promotion, on failure or on a fall in the production score."""
