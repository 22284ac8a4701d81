"""Project file keys for the audit source."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from trainshed.config.base import ConfigSection
from trainshed.config.data import Locations
from trainshed.config.targets import NonEmptyText


class Audit(ConfigSection):
    data: Locations
    """A labelled source that is never trained on, in any form that `data` accepts."""
    label: NonEmptyText | None = None
    """Its label column, if it differs from the project's."""
    query: NonEmptyText | None = None
    """The SELECT statement, if the source is a database."""
    by: tuple[NonEmptyText, ...] = ()
    """Columns whose values are scored separately."""


def _expand_location(value: Any) -> Any:
    return {"data": value} if isinstance(value, str | list) else value


AuditEntry = Annotated[
    Audit, BeforeValidator(_expand_location, json_schema_input_type=Audit | Locations)
]
