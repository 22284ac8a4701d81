"""Model versions: run winners and their lineage."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel
from sqlalchemy import Select, select

from trainshed.common.errors import InputError
from trainshed.database.context import StorageContext
from trainshed.database.tables import versions

if TYPE_CHECKING:
    from trainshed.problems.model_card import ModelCard

MODEL_FILE = "model.keras"
VersionStatus = Literal[
    "champion", "retired", "rolled_back", "pending", "superseded", "rejected", "lost"
]
RETAINED_STATUSES = ("champion", "retired", "rolled_back", "pending")
"""Garbage collection keeps the models of these versions."""


class Lineage(BaseModel, frozen=True):
    """Self-contained provenance, so that a version stays usable if its run's rows are lost."""

    run: str
    candidate: str
    folder: str
    sha256: dict[str, str]
    """SHA-256 of each file under `folder`, keyed by file name."""
    card: dict[str, Any]
    snapshot: str
    source: str
    settings: dict[str, Any]
    software: dict[str, Any]
    weights: str | None
    test_accuracy: float | None

    @property
    def model_key(self) -> str:
        return f"{self.folder}/{MODEL_FILE}"


class ModelVersion(BaseModel, frozen=True, from_attributes=True):
    project: str
    number: int
    status: VersionStatus
    reason: str
    lineage: Lineage
    created_at: datetime

    @property
    def card(self) -> "ModelCard":
        from trainshed.problems.model_card import (
            ModelCard,  # lazy: promote and rollback avoid numpy
        )

        return ModelCard.model_validate(self.lineage.card)


def select_versions(project: str) -> Select[Any]:
    return select(versions).where(versions.c.project == project).order_by(versions.c.number)


def list_versions(context: StorageContext, project: str) -> list[ModelVersion]:
    return [
        ModelVersion.model_validate(row)
        for row in context.database.fetch_rows(select_versions(project))
    ]


def get_champion(context: StorageContext, project: str) -> ModelVersion | None:
    return _fetch_first_version(
        context, select_versions(project).where(versions.c.status == "champion")
    )


def get_pending_version(context: StorageContext, project: str) -> ModelVersion | None:
    return _fetch_first_version(
        context, select_versions(project).where(versions.c.status == "pending")
    )


def get_version(context: StorageContext, project: str, number: int | None = None) -> ModelVersion:
    """Return version `number`, or the champion if it is None; raise `InputError` if absent."""
    project_versions = list_versions(context, project)
    for version in project_versions:
        if version.number == number or (number is None and version.status == "champion"):
            return version
    missing = "champion" if number is None else f"version {number}"
    latest = ", ".join(f"{version.number} ({version.status})" for version in project_versions[-10:])
    raise InputError(
        f"The project {project!r} has no {missing}. "
        + (
            f"Its latest versions: {latest}."
            if latest
            else "`trainshed status` lists the projects."
        )
    )


def _fetch_first_version(context: StorageContext, query: Select[Any]) -> ModelVersion | None:
    row = context.database.fetch_first(query)
    return ModelVersion.model_validate(row) if row else None
