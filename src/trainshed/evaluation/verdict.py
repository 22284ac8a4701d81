"""The gate's verdict and its supporting statistics. Field names are stored keys."""

from typing import Literal

from pydantic import BaseModel

from trainshed.common.finding import Finding
from trainshed.problems.evidence import Estimate, RandomBaseline, RecallVeto

Decision = Literal["promoted", "kept", "pending"]


class Comparison(BaseModel, frozen=True):
    champion: Estimate
    difference: Estimate
    """Challenger's metric minus champion's."""
    gain: Estimate | None
    """Champion's log loss minus challenger's. None if there are too few groups."""
    newer_gain: Estimate | None
    """`gain` on the examples newer than the champion."""
    champion_loss: float = 0
    """The champion's log loss, which scales the non-inferiority margin."""
    new_classes: list[str]
    vetoes: list[RecallVeto]


class Evidence(BaseModel, frozen=True):
    metric: str
    challenger: Estimate
    guessing: RandomBaseline
    comparison: Comparison | None
    """None when there is no champion."""


class Verdict(BaseModel, frozen=True):
    decision: Decision
    reason: str
    evidence: Evidence | None = None
    """None if there were no test examples."""
    findings: list[Finding] = []
    """The gate's own reasons for a `pending` decision."""
