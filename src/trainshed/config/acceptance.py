"""The entries of a project file's `accept`."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, field_validator

from trainshed.common.errors import InputError
from trainshed.common.finding import FINDING_KINDS
from trainshed.config.base import ConfigSection


class AcceptedFinding(ConfigSection):
    kind: str
    """A kind of finding, such as `identifier_column`."""
    subject: str | None = None
    """The column or class that the finding concerns. Defaults to every subject."""

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, name: str) -> str:
        try:
            kind = FINDING_KINDS[name]
        except InputError as error:
            raise ValueError(str(error)) from None
        if not kind.is_acceptable:
            raise ValueError(f"{name} cannot be accepted; approve with `trainshed promote`")
        return name


def _expand_kind(entry: Any) -> Any:
    return {"kind": entry} if isinstance(entry, str) else entry


AcceptEntry = Annotated[
    AcceptedFinding, BeforeValidator(_expand_kind, json_schema_input_type=str | AcceptedFinding)
]


def is_accepted(entries: Iterable[AcceptedFinding], kind: str, subject: str) -> bool:
    return any(entry.kind == kind and entry.subject in (None, subject) for entry in entries)
