"""Run requests, frozen at planning time."""

from typing import Any

from pydantic import BaseModel
from sqlalchemy import Row, select

from trainshed.common.errors import InputError
from trainshed.config.policy import PredictionPolicy
from trainshed.config.reading import DEFAULT_READING, ReadingSettings
from trainshed.database.context import StorageContext
from trainshed.database.tables import runs
from trainshed.project.definition import Project


class TrainingRequest(BaseModel):
    project: Project
    force: bool
    allowed: list[str] | None
    chosen: bool = True
    """Whether the candidates were explicitly configured. The defaults span all modalities."""
    code: dict[str, str] = {}
    """SHA-256 of the stored code archive, keyed by custom model module."""


class PredictionRequest(BaseModel):
    policy: PredictionPolicy = PredictionPolicy()
    suggestion_count: int = 0
    """If positive, the output lists that many inputs to label, instead of every prediction."""
    input: str
    output: str
    shard_size: int
    reading: ReadingSettings = DEFAULT_READING
    allowed: list[str] | None
    overwrite: bool = False


def get_run_row(context: StorageContext, run_id: str) -> Row[Any]:
    run = context.database.fetch_first(select(runs).where(runs.c.id == run_id))
    if run is None:
        raise InputError(
            f"Run {run_id} is not in the database. "
            "Check that TRAINSHED_DB has the same value in every process."
        )
    return run


def get_training_request(context: StorageContext, run_id: str) -> TrainingRequest:
    return TrainingRequest.model_validate(get_run_row(context, run_id).request)
