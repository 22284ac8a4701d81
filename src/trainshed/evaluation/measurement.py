"""A model's scores on labelled examples outside its snapshot. Field names are stored keys."""

from datetime import datetime

from pydantic import BaseModel

from trainshed.evaluation.verdict import Comparison
from trainshed.problems.evidence import Estimate
from trainshed.problems.scores import Scores


class SliceScores(BaseModel, frozen=True):
    column: str
    value: str
    example_count: int
    scores: Scores
    intervals: dict[str, Estimate]
    """By metric name. A metric that is undefined on these examples is omitted."""
    difference: Estimate | None = None
    """The project's metric minus that of the other version."""


class VersionComparison(Comparison, frozen=True):
    """`champion` is the score of the other version."""

    version: int


class Evaluation(BaseModel, frozen=True):
    version: int | None
    """None for an audited challenger that the gate did not number."""
    source: str
    target: str
    metric: str
    example_count: int
    seen_count: int
    """Examples left out because a compared version trained or validated on them."""
    scores: Scores
    intervals: dict[str, Estimate]
    """By metric name."""
    recall_intervals: dict[str, Estimate]
    """By class name."""
    reported: Estimate | None
    """The metric on the model's own test split."""
    slices: list[SliceScores]
    comparison: VersionComparison | None


class ProductionScore(Estimate, frozen=True, from_attributes=True):
    """The score of one prediction run's labelled inputs."""

    run: str
    predicted_at: datetime
    version: int
    metric: str
    reported: float | None
    """The version's score on its test split."""


class MonitoringOutcome(BaseModel, frozen=True):
    label_count: int
    matched_count: int
    """Labels that were joined to at least one prediction."""
    new_count: int
    """Those of them that earlier monitoring runs did not have."""
    has_fallen: bool
    is_fall_new: bool
    """Whether the champion's score has fallen, and this run added labels of its predictions."""
    scores: list[ProductionScore] = []
    """Of the project's newest prediction runs with labels, oldest first."""
