import numpy as np
import pytest

from trainshed.evaluation.estimates import has_score_fallen, split_into_slices
from trainshed.problems.evidence import Estimate
from trainshed.problems.intervals import compute_wilson_interval
from trainshed.problems.metric import Linearisation


def count_slices(cells):
    slices = split_into_slices(np.array(cells, object))
    assert sorted(np.concatenate(list(slices.values()))) == list(range(len(cells)))
    return {name: len(rows) for name, rows in slices.items()}


def test_slices_are_values_quintiles_or_the_most_frequent_values():
    assert count_slices(["2", "1", "", "1"]) == {"1": 2, "2": 1, "(empty)": 1}
    assert count_slices(["0"] * 70 + [str(n) for n in range(1, 31)] + [""]) == {
        "0 to 10": 80,
        "11 to 30": 20,
        "(empty)": 1,
    }
    assert count_slices([f"2026-01-{n:02}" for n in range(1, 26)])["2026-01-06 to 2026-01-10"] == 5
    assert count_slices([f"v{n}" for n in range(60)])["(other)"] == 10


def estimate_accuracy(is_correct):
    indices = np.arange(len(is_correct))
    return compute_wilson_interval(Linearisation.from_mean(1.0 * is_correct), 0 * indices, indices)


@pytest.mark.parametrize(("accuracy", "low", "high"), [(0.95, 0, 0.02), (0.77, 0.85, 1)])
def test_rate_of_falls_on_48_labels(accuracy, low, high):
    rng = np.random.default_rng(0)
    falls = [
        has_score_fallen(
            estimate_accuracy(rng.random(380) < 0.95),
            estimate_accuracy(rng.random(48) < accuracy),
            "accuracy",
            tolerance=0.02,
        )
        for _ in range(500)
    ]
    assert low <= np.mean(falls) <= high


def test_fall_follows_the_metrics_direction_and_the_tolerance():
    low, high = (Estimate(value=x, low=x - 0.001, high=x + 0.001, examples=9) for x in (0.5, 0.55))
    assert has_score_fallen(low, high, "log_loss", 0.02)
    assert not has_score_fallen(high, low, "log_loss", 0.02)
    assert not has_score_fallen(low, high, "log_loss", 0.2)
