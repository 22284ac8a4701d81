"""The winner's evaluation on a multi-label target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.evidence import Estimate
from trainshed.problems.multilabel.problem_type import MULTILABEL
from trainshed.problems.predictions import Predictions
from trainshed.problems.scores import Scores
from trainshed.reporting.examples import ExamplePrediction, find_worst_errors
from trainshed.reporting.problems.estimates import estimate_test_scores


@dataclass(frozen=True)
class MultilabelReport:
    template: ClassVar[str] = "multilabel.html"
    name: str
    test: Scores
    estimates: dict[str, Estimate]
    average_precisions: dict[str, float]
    """Of the labels with a test example."""
    mistakes: list[ExamplePrediction]

    @classmethod
    def from_predictions(
        cls, name: str, test: Scores, snapshot: Snapshot, by_split: Mapping[str, Predictions]
    ) -> Self:
        encoded = MULTILABEL.encode_predictions(by_split["test"])
        return cls(
            name,
            test,
            estimate_test_scores(MULTILABEL, test, snapshot, by_split["test"]),
            {
                encoded.labels[label]: encoded.linearise_average_precision(label).value
                for label in np.flatnonzero(encoded.truth.any(axis=0)).tolist()
            },
            find_worst_errors(MULTILABEL, snapshot, by_split["validation"]),
        )
