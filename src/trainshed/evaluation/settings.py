"""Project file keys for model selection and the promotion gate."""

import math

from pydantic import Field, field_validator

from trainshed.config.acceptance import AcceptEntry
from trainshed.config.audit import AuditEntry
from trainshed.config.base import ConfigSection, UnitFraction
from trainshed.problems.metric_registry import METRICS, MetricName


class GateSettings(ConfigSection):
    metric: MetricName | None = None
    """Model selection metric. Defaults to accuracy, or balanced accuracy for imbalanced classes."""
    min_recall: dict[str, UnitFraction] = Field(default_factory=dict)
    """Minimum recall per class, such as `{defect: 0.95}`."""
    floors: dict[MetricName, float] = Field(default_factory=dict)
    """The worst test score that may be promoted, such as `{accuracy: 0.9, log_loss: 0.3}`."""
    audit: AuditEntry | None = None
    """A labelled source on which every challenger is scored and compared with the champion."""
    approval: bool = False
    """Whether each promotion requires manual approval."""
    accept: tuple[AcceptEntry, ...] = ()
    """Findings that are no longer shown and do not block promotion, by kind and subject."""

    @field_validator("floors")
    @classmethod
    def _validate_floors(cls, floors: dict[MetricName, float]) -> dict[MetricName, float]:
        for name, floor in floors.items():
            low, high = METRICS[name].bounds
            if not low <= floor <= high:
                expected = f"at least {low:g}" if math.isinf(high) else f"from {low:g} to {high:g}"
                hint = " (90% is 0.9)" if METRICS[name].is_percentage else ""
                raise ValueError(f"{name} must be {expected}{hint}, not {floor:g}")
        return floors
