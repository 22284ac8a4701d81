import numpy as np
import pytest

from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.classification.trade_off import describe_trade_off

RARE_PROBABILITIES = np.array([0.1] * 5 + [0.3] * 3 + [0.4, 0.9])


def make_predictions(threshold):
    return IndexedPredictions(
        ("common", "rare"),
        np.array([0] * 8 + [1] * 2),
        np.int64(threshold < RARE_PROBABILITIES),
        np.column_stack([1 - RARE_PROBABILITIES, RARE_PROBABILITIES]),
    )


def test_trade_off_gives_both_rules_scores_and_the_key():
    assert describe_trade_off(make_predictions(0.2), "balanced_accuracy") == (
        "For balanced accuracy, the winner favours rare classes: test accuracy 70.0% and balanced "
        "accuracy 81.2%. With `metric: accuracy` it would have accuracy 90.0% and balanced "
        "accuracy 75.0%."
    )


@pytest.mark.parametrize(("threshold", "metric"), [(0.35, "balanced_accuracy"), (0.5, "accuracy")])
def test_nothing_is_said_without_a_cost(threshold, metric):
    assert describe_trade_off(make_predictions(threshold), metric) is None
