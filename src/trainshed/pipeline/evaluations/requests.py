"""Requests of evaluation and monitoring runs, frozen at planning time."""

from typing import Any

from pydantic import BaseModel

from trainshed.config.data import DataSettings
from trainshed.results.run_request import TrainingRequest


class SourceRequest(BaseModel):
    settings: DataSettings
    """Locates the labelled source. Its only target is the one to score."""
    allowed: list[str] | None


class EvaluationRequest(SourceRequest):
    target: str | None = None
    """The name of the scored target in the model cards; None for the first."""
    against: int | None = None
    slice_columns: list[str] = []


class MonitoringRequest(SourceRequest):
    tolerance: float


def get_source_settings(request: dict[str, Any]) -> DataSettings:
    """Return the settings of the labelled source that a stored `request` reads."""
    if "project" in request:
        return TrainingRequest.model_validate(request).project
    return SourceRequest.model_validate(request).settings
