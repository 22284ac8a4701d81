from dataclasses import replace

import numpy as np
import pytest

from tests.problems.factories import encode_cells, fit_model, simulate_model
from trainshed.common.errors import InputError
from trainshed.evaluation.decision import decide_promotion
from trainshed.evaluation.settings import GateSettings
from trainshed.problems.regression.conformal import compute_intervals, fit_interval_rule
from trainshed.problems.regression.problem_type import REGRESSION

ERROR_SAMPLERS = {
    "normal": lambda rng, predicted: rng.normal(size=len(predicted)),
    "heavy tails": lambda rng, predicted: rng.standard_cauchy(len(predicted)),
    "skewed and biased": lambda rng, predicted: rng.exponential(size=len(predicted)),
    "proportional": lambda rng, predicted: 0.2 * predicted * rng.normal(size=len(predicted)),
}


def sample_examples(rng, errors, count):
    predicted = rng.lognormal(size=count)
    return predicted, predicted + ERROR_SAMPLERS[errors](rng, predicted)


def find_covered(rule, predicted, truth):
    return truth == truth.clip(*compute_intervals(rule, predicted).T)


@pytest.mark.parametrize("errors", ERROR_SAMPLERS)
@pytest.mark.parametrize(("count", "coverage"), [(9, 0.9), (40, 0.5), (150, 0.9), (600, 0.99)])
def test_intervals_cover_what_they_promise(errors, count, coverage):
    """Split conformal coverage is from `coverage` to `coverage` + 1 / (count + 1) on average."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(100):
        rule = fit_interval_rule(*sample_examples(rng, errors, count), coverage)
        rates.append(find_covered(rule, *sample_examples(rng, errors, 1000)).mean())
    margin = 3 * np.std(rates) / len(rates) ** 0.5
    assert coverage - margin <= np.mean(rates) <= coverage + 1 / (count + 1) + margin + 0.005


def test_intervals_are_wider_where_errors_are_larger():
    rng = np.random.default_rng(0)
    rule = fit_interval_rule(*sample_examples(rng, "proportional", 2000), 0.9)
    predicted, truth = sample_examples(rng, "proportional", 10_000)
    is_covered = find_covered(rule, predicted, truth)
    assert is_covered[predicted < 1].mean() == pytest.approx(0.9, abs=0.03)
    assert is_covered[predicted > 1].mean() == pytest.approx(0.9, abs=0.03)


def test_too_few_examples_for_the_coverage_are_rejected():
    with pytest.raises(InputError, match="at least 99 validation examples, and there are 98"):
        REGRESSION.validate_coverage(0.99, 98)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "-2e3", "", "NA", "7"], [1.5, -2000, np.nan, np.nan, 7]),
        (["16777217", "0.1"], [16777217, 0.1]),
    ],
)
def test_labels_are_read_as_numbers(cells, expected):
    np.testing.assert_array_equal(encode_cells("regression", cells).truth[:, 0], expected)


@pytest.mark.parametrize("cell", ["high", "<5", "inf", "1e30"])
def test_other_labels_are_rejected(cell):
    with pytest.raises(InputError, match=f"not numbers .*'{cell}'"):
        encode_cells("regression", ["1", "2", cell])


def test_a_mostly_constant_target_has_two_strata():
    assert encode_cells("regression", ["9"] * 99 + ["0"]).target.classes == ("0", "9")


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_gate_does_not_depend_on_the_unit(unit):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300)
    good, poor = (
        fit_model(
            "regression", (unit * values).astype(str), (values + rng.normal(0, noise, 300))[:, None]
        ).predictions
        for noise in (0.3, 0.5)
    )
    options = {
        "groups": np.arange(300),
        "newer": np.zeros(300, bool),
        "metric": "rmse",
        "settings": GateSettings(),
    }
    assert decide_promotion(good, poor, **options).decision == "promoted"
    assert "scores worse" in decide_promotion(poor, good, **options).reason


def test_low_coverage_on_test_is_a_finding():
    groups = np.arange(500)
    rule, predictions = simulate_model("regression", 2, groups)
    assert not REGRESSION.check_test_predictions(rule, predictions, groups)
    shifted = replace(predictions, truth=predictions.truth + 5)
    assert REGRESSION.check_test_predictions(rule, shifted, groups)[0].kind == "low_coverage"


def test_shifted_predictions_are_drift():
    rule, predictions = simulate_model("regression", 2, np.arange(500))
    reference = REGRESSION.build_drift_reference(rule, predictions)
    observed = REGRESSION.build_drift_profile(rule, predictions.probabilities + 5)
    assert REGRESSION.detect_drift(reference, observed).raised
