import numpy as np
import pytest

from trainshed.problems.abstention import fit_min_confidence, measure_automation


def sample_predictions(count, seed, error_factor=1):
    rng = np.random.default_rng(seed)
    confidence = (1 - rng.beta(0.4, 2, count) / 2).astype(np.float32)
    return confidence, rng.random(count) < error_factor * (1 - confidence)


@pytest.mark.parametrize("error_factor", [1, 2])
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_threshold_meets_the_error_rate_on_new_examples(rate, error_factor):
    threshold = fit_min_confidence(*sample_predictions(20_000, 0, error_factor), rate)
    automation = measure_automation(*sample_predictions(100_000, 1, error_factor), threshold)
    assert automation.error_rate == pytest.approx(rate, rel=0.2)


def test_flawless_validation_still_sends_uncertain_inputs_to_review():
    threshold = fit_min_confidence(np.full(20, 0.9999), np.zeros(20, bool), 0.02)
    assert threshold == pytest.approx(0.98)


def test_unreachable_rate_automates_nothing():
    confidence, is_error = np.ones(10, np.float32), np.arange(10) == 9
    threshold = fit_min_confidence(confidence, is_error, 0.02)
    assert measure_automation(confidence, is_error, threshold) == (0, None)
