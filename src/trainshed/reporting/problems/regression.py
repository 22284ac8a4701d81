"""The winner's evaluation on a regression target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.evidence import Estimate
from trainshed.problems.predictions import Predictions
from trainshed.problems.regression.encoding import get_strata
from trainshed.problems.regression.problem_type import REGRESSION
from trainshed.problems.scores import Scores
from trainshed.reporting.charts import Axis, Chart
from trainshed.reporting.examples import ExamplePrediction, find_worst_errors
from trainshed.reporting.problems.estimates import estimate_test_scores

MAX_PLOTTED_EXAMPLES = 600


class ValueRange(NamedTuple):
    """The test examples whose predictions are from `low` to `high`."""

    low: float
    high: float
    example_count: int
    mean_residual: float
    mae: float
    coverage: float
    width: float


@dataclass(frozen=True)
class RegressionReport:
    template: ClassVar[str] = "regression.html"
    name: str
    estimates: dict[str, Estimate]
    charts: list[Chart]
    ranges: list[ValueRange]
    mistakes: list[ExamplePrediction]

    @classmethod
    def from_predictions(
        cls, name: str, test: Scores, snapshot: Snapshot, by_split: Mapping[str, Predictions]
    ) -> Self:
        predictions = by_split["test"]
        # Examples are in the order of their hashes, so a prefix is a uniform sample.
        predicted, truth = (
            predictions.predicted[:MAX_PLOTTED_EXAMPLES],
            predictions.truth[:MAX_PLOTTED_EXAMPLES],
        )
        both = Axis.from_values([*predicted, *truth])
        x, residuals = Axis.from_values(predicted), truth - predicted
        charts = [
            Chart(
                "True value",
                both,
                both,
                {"ideal": [(both.low, both.low), (both.high, both.high)]},
                False,
                [*zip(predicted, truth, strict=True)],
            ),
            Chart(
                "Residual (true − predicted)",
                x,
                Axis.from_values([0, *residuals]),
                {"ideal": [(x.low, 0), (x.high, 0)]},
                False,
                [*zip(predicted, residuals, strict=True)],
            ),
        ]
        strata = get_strata(predictions.predicted[:, None])
        return cls(
            name,
            estimate_test_scores(REGRESSION, test, snapshot, predictions),
            charts,
            [_summarise_range(predictions.select_rows(strata == i)) for i in np.unique(strata)],
            find_worst_errors(REGRESSION, snapshot, by_split["validation"]),
        )


def _summarise_range(predictions: Predictions) -> ValueRange:
    assert predictions.intervals is not None
    residuals = predictions.truth - predictions.predicted
    return ValueRange(
        predictions.predicted.min(),
        predictions.predicted.max(),
        len(predictions),
        residuals.mean(),
        np.abs(residuals).mean(),
        float(np.mean(REGRESSION.measure_errors(predictions) == 0)),
        np.diff(predictions.intervals).mean(),
    )
