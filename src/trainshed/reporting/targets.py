"""The winner's evaluation on each classification target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.classification.problem_type import CLASSIFICATION
from trainshed.problems.predictions import Predictions
from trainshed.problems.scores import Scores
from trainshed.reporting.confusion import ConfusionMatrix
from trainshed.reporting.examples import ExamplePrediction, find_worst_errors
from trainshed.reporting.reliability import ReliabilityDiagram


@dataclass(frozen=True)
class TargetReport:
    template: ClassVar[str] = "winner.html"
    name: str
    test: Scores
    confusion: ConfusionMatrix
    reliability: ReliabilityDiagram
    mistakes: list[ExamplePrediction]
    """Validation errors only: correcting individual test examples would bias the gate."""

    @classmethod
    def from_predictions(
        cls, name: str, test: Scores, snapshot: Snapshot, by_split: Mapping[str, Predictions]
    ) -> Self:
        indexed = IndexedPredictions.from_predictions(by_split["test"])
        mistakes = find_worst_errors(CLASSIFICATION, snapshot, by_split["validation"])
        return cls(
            name,
            test,
            ConfusionMatrix.from_predictions(indexed),
            ReliabilityDiagram.from_predictions(indexed),
            mistakes,
        )
