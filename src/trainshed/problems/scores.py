"""One model's scores on one split, and ranking by them."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from trainshed.problems.metric_registry import METRICS


class ClassScores(BaseModel, frozen=True):
    name: str
    precision: float
    recall: float
    f1: float
    support: int

    @classmethod
    def from_counts(
        cls,
        names: Iterable[str],
        true_positives: Iterable[int],
        supports: Iterable[int],
        predicted_counts: Iterable[int],
    ) -> list[Self]:
        """Return the scores of each class. A ratio with a zero denominator is 0."""
        return [
            cls(
                name=name,
                precision=hits / max(predicted, 1),
                recall=hits / max(support, 1),
                f1=2 * hits / max(support + predicted, 1),
                support=support,
            )
            for name, hits, support, predicted in zip(
                names, true_positives, supports, predicted_counts, strict=True
            )
        ]


class Scores(BaseModel, frozen=True, extra="allow"):
    """Has one field per metric, named after it, in addition to those below."""

    __pydantic_extra__: dict[str, float | None] = Field(init=False)

    examples: int
    per_class: list[ClassScores]
    labels: list[str]
    """The model's classes, then the true labels that it cannot predict."""
    confusion: list[list[int]]
    """Rows are true and columns predicted labels, in the order of `labels`. Empty above
    `MAX_CONFUSION_MATRIX_CLASSES` labels, or unless each example has one class."""

    @property
    def metric_values(self) -> dict[str, float | None]:
        return self.__pydantic_extra__

    def get_value(self, metric_name: str) -> float | None:
        """Return None if the metric is undefined, or was added after the model was scored."""
        return self.metric_values.get(METRICS[metric_name].name)

    @model_serializer(mode="wrap")
    def _list_metrics_first(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = serialise(self)
        return {name: fields[name] for name in METRICS.names if name in fields} | fields


def rank_by_metric(scores: Mapping[str, Scores], metric_name: str) -> list[str]:
    """Return names from best to worst, undefined scores last. Ties go to the lower loss."""
    metric = METRICS[metric_name]

    def get_sort_key(name: str) -> tuple[bool, float, float]:
        value, loss = map(scores[name].get_value, (metric.name, metric.loss_metric))
        return value is None, -round(metric.get_signed_score(value or 0), 12), loss or 0

    return sorted(scores, key=get_sort_key)


def select_best_name(scores: Mapping[str, Scores], metric_name: str) -> str:
    return rank_by_metric(scores, metric_name)[0]
