"""Results of a problem type's statistical tests. Field names are stored keys."""

from pydantic import AliasChoices, BaseModel, Field

from trainshed.problems.metric_registry import METRICS


class Estimate(BaseModel, frozen=True):
    """A value measured on `examples` examples, with its 95% interval."""

    value: float
    low: float
    high: float
    examples: int


class RandomBaseline(BaseModel, frozen=True):
    metric: str = "balanced_accuracy"
    score: Estimate = Field(validation_alias=AliasChoices("score", "balanced_accuracy"))
    """The model's. Releases up to 0.2.0 stored it as `balanced_accuracy`."""
    chance: float
    """The expected score of a model that ignores its input."""
    by_luck: float
    """The score that such a model beats with a probability of 1%."""
    beaten: bool

    def compute_skill(self) -> float:
        """Rescale `score` so that `chance` is 0 and a perfect score is 1."""
        metric = METRICS[self.metric]
        return 1 - metric.get_error(self.score.value) / metric.get_error(self.chance)


class RecallVeto(BaseModel, frozen=True):
    """A class whose recall is significantly lower for the challenger than for the champion."""

    name: str
    champion_recall: float
    challenger_recall: Estimate
    p_value: float
    """Holm-adjusted for the number of classes."""


class DriftResult(BaseModel, frozen=True):
    raised: bool
    reason: str
    figures: dict[str, float]
    """The problem type's statistics and thresholds. Empty if either profile has no examples."""


class PolicyEffect(BaseModel, frozen=True, from_attributes=True):
    """Measured on the model's test examples."""

    max_error_rate: float
    min_confidence: float
    automated_share: float
    automated_error_rate: float | None
    class_costs: dict[str, float]
    cost_effect: str | None
    """A sentence on the predictions that `class_costs` changes."""

    def format_lines(self) -> list[str]:
        line = f"{self.automated_share:.1%} of the test examples need no review"
        if self.automated_error_rate is not None:
            line += f", and {self.automated_error_rate:.1%} of those are wrong"
        line += f" (max_error_rate is {100 * self.max_error_rate:g}%)."
        return [line, *filter(None, [self.cost_effect])]
