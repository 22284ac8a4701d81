"""Every metric of one target's test predictions, with its interval."""

from typing import Any

import numpy as np

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.evidence import Estimate
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import ProblemType
from trainshed.problems.scores import Scores


def estimate_test_scores(
    problem_type: ProblemType[Any], scores: Scores, snapshot: Snapshot, predictions: Predictions
) -> dict[str, Estimate]:
    """Return the defined metrics by name. `predictions` omits examples without a label."""
    examples, encoded = snapshot.get_examples("test"), problem_type.encode_predictions(predictions)
    groups = examples.groups[np.isin(examples.ids, predictions.examples)]
    return {
        metric.name: metric.estimate(encoded, groups)
        for metric in METRICS
        if scores.get_value(metric.name) is not None
    }
