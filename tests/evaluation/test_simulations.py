"""Short versions of benchmarks/gate.py."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import gate as simulation

pytestmark = pytest.mark.simulation


@pytest.mark.parametrize(
    "scenario", simulation.EQUAL_MODEL_SCENARIOS, ids=lambda scenario: scenario.title
)
def test_equal_model_promotion_rate_is_at_most_5_percent(scenario):
    trials = 60 if len(scenario.counts) > 100 else 200
    assert simulation.simulate_promotion_rates(scenario, trials)[0] <= 0.05


@pytest.mark.parametrize("counts", [(5, 5), (200, 10), (30,) * 10])
def test_shuffled_label_promotion_rate_is_near_1_percent(counts):
    assert simulation.simulate_shuffled_label_rate(counts, trial_count=200) <= 0.02


@pytest.mark.parametrize(
    "scenario", simulation.RETRAINING_SCENARIOS[::2], ids=lambda scenario: scenario.title
)
def test_weekly_retraining_rejects_bad_weeks_without_delaying_gains(scenario):
    histories = simulation.simulate_retraining(replace(scenario, bad_week_rate=0.1), year_count=1)
    history = histories["gate"]
    assert max(history.error_changes) < 0.1 * min(history.errors)
    assert np.mean(history.errors) < np.mean(histories["always"].errors)
    assert np.median(history.delays or [0]) <= 4


@pytest.mark.parametrize(
    "scenario", simulation.WORSE_MODEL_SCENARIOS[:3], ids=lambda item: item.title
)
def test_more_data_does_not_promote_a_model_with_a_tenth_more_errors(scenario):
    assert simulation.simulate_worse_model_rate(scenario, 200) <= 0.05


@pytest.mark.parametrize(("signal", "min_rate", "max_rate"), [(0, 0, 0.03), (1.2, 0.9, 1)])
def test_baseline_test_on_time_blocks_is_valid_and_has_power(signal, min_rate, max_rate):
    rng, groups, decisions = np.random.default_rng(0), np.arange(400) // 20, []
    for _ in range(200):
        label_effects, prediction_effects = rng.normal(0, 0.6, (2, 20))[:, groups]
        labels = (label_effects + rng.normal(size=400) > 0).astype(int)
        margins = signal * (labels - 0.5) + prediction_effects + rng.normal(size=400)
        model = simulation.make_predictions(labels, np.column_stack([-margins, margins]))
        decisions.append(simulation.run_gate(model, None, groups=groups).decision == "promoted")
    assert min_rate <= np.mean(decisions) <= max_rate
