"""Project file keys that control how a trained model is used. Changing one retrains nothing."""

from typing import Annotated, Self

from pydantic import Field

from trainshed.config.base import ConfigSection, UnitFraction

MAX_SUGGESTION_COUNT = 5000

ClassCost = Annotated[float, Field(ge=1e-6, le=1e6)]


class PolicySettings(ConfigSection):
    class_costs: dict[str, ClassCost] = Field(default_factory=dict)
    """The relative cost of missing each class, such as `{defect: 3}`. The default is 1."""
    max_error_rate: UnitFraction = 0.02
    """The target error rate of the predictions that are not marked `low_confidence`."""
    fail_on_drift: bool = False
    """Whether drift fails a prediction run, after its output is written."""


class PredictionPolicy(PolicySettings):
    """The keys of a project that apply to predictions, whichever version makes them."""

    id_column: str | None = None

    @classmethod
    def from_project(cls, project: PolicySettings) -> Self:
        return cls(**project.model_dump(include=set(cls.model_fields)))
