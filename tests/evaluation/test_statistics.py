import numpy as np
import pytest
from scipy import stats

from benchmarks.gate import make_predictions
from trainshed.evaluation.paired import estimate_mean_gain
from trainshed.problems.classification.baseline import compare_with_random_baseline
from trainshed.problems.classification.comparison import (
    apply_holm_correction,
    compute_null_variances,
    find_recall_vetoes,
)
from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.intervals import compute_effective_sizes
from trainshed.problems.metric_registry import METRICS


def make_indexed_predictions(labels, predicted):
    classes = max(*labels, *predicted) + 1
    return IndexedPredictions.from_predictions(
        make_predictions(np.array(labels), 3 * np.eye(classes)[predicted])
    )


@pytest.mark.parametrize("correct", [0, 250, 490, 500])
def test_accuracy_interval_matches_wilson(correct):
    actual = METRICS["accuracy"].estimate(
        make_indexed_predictions([0] * 500, [0] * correct + [1] * (500 - correct)),
        np.arange(500),
    )
    wilson = stats.binomtest(correct, 500).proportion_ci(method="wilson")
    assert (actual.low, actual.high) == pytest.approx(tuple(wilson), abs=2e-4)


def test_rare_class_widens_balanced_accuracy_interval():
    labels = [0] * 1000 + [1] * 3
    score = METRICS["balanced_accuracy"].estimate(
        make_indexed_predictions(labels, [1] * 10 + labels[10:]),
        np.arange(1003),
    )
    assert score.low < 0.8 < 0.99 < score.value


def test_effective_size_counts_duplicates_once():
    truth, groups = np.array([0, 0, 0, 0, 2, 2, 2]), np.array([5, 5, 5, 5, 6, 6, 7])
    assert compute_effective_sizes(truth, groups) == pytest.approx([1, 0, 9 / 5])


@pytest.mark.parametrize("per_class", [4, 50, 500])
def test_random_baseline_threshold_matches_binomial_quantile(per_class):
    labels = [0, 1] * per_class
    baseline = compare_with_random_baseline(
        make_indexed_predictions(labels, labels), np.arange(2 * per_class)
    )
    assert baseline.by_luck * 2 * per_class == pytest.approx(
        stats.binom.ppf(0.99, 2 * per_class, 0.5), abs=1
    )
    assert baseline.beaten


def test_gain_interval_matches_paired_t_test():
    gains = np.random.default_rng(0).normal(0.1, 1, 40)
    gain = estimate_mean_gain(gains, np.zeros(40), np.zeros(40, bool), np.arange(40))
    oracle = stats.ttest_1samp(gains, 0).confidence_interval()
    assert (gain.low, gain.high) == pytest.approx(tuple(oracle))


def test_null_variance_of_one_example():
    # The two gains are ln 1.8 and ln 0.2, which cancel when the first has this probability.
    probability = np.log(5) / np.log(9)
    challenger = make_predictions(np.array([0]), np.log([[0.9, 0.1]]), ["a", "b"])
    champion = make_predictions(np.array([1]), np.log([[0.5, 0.5]]), ["b", "a"])
    expected = compute_null_variances(
        IndexedPredictions.from_predictions(challenger),
        IndexedPredictions.from_predictions(champion),
    )
    two_points = stats.bernoulli(probability)
    narrowing = 1 + (1.96**2 - 1) / 6 * two_points.stats("s") / 1.96
    assert expected == pytest.approx([two_points.var() * (np.log(9) * narrowing) ** 2], rel=0.02)


def test_holm_correction_skips_tests_that_cannot_reject():
    p_values = np.array([0.01, 0.04, 0.03, 0.005])
    assert apply_holm_correction(p_values, np.zeros(4)) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert apply_holm_correction(p_values, np.array([0, 0.02, 0.02, 0])) == pytest.approx(
        [0.01, 0.06, 0.06, 0.01]
    )


def test_veto_p_value_matches_exact_mcnemar():
    labels = [0] * 100 + [1] * 100
    challenger, champion = [1] * 15 + labels[15:], [0] * 97 + [1] * 103
    [veto] = find_recall_vetoes(
        make_indexed_predictions(labels, challenger),
        make_indexed_predictions(labels, champion),
        np.arange(200),
    )
    assert (veto.name, veto.challenger_recall.value, veto.champion_recall) == ("class0", 0.85, 0.97)
    assert veto.p_value == pytest.approx(stats.binomtest(3, 18, alternative="less").pvalue)


@pytest.mark.parametrize(
    ("size", "lost", "copies", "vetoed"),
    [(1000, 21, 1, True), (1000, 20, 1, False), (20, 4, 1, False), (200, 40, 10, False)],
    ids=["over two points", "two points", "not significant", "four groups"],
)
def test_veto_requires_large_and_significant_drop(size, lost, copies, vetoed):
    labels, groups = [0] * size + [1] * size, np.arange(2 * size) // copies
    actual = find_recall_vetoes(
        make_indexed_predictions(labels, [1] * lost + labels[lost:]),
        make_indexed_predictions(labels, labels),
        groups,
    )
    assert bool(actual) == vetoed


def test_one_failed_class_among_200_is_vetoed():
    labels = np.arange(200).repeat(10)
    challenger, champion = np.where(labels == 7, 8, labels), labels.copy()
    champion[::10] = (labels[::10] + 1) % 200
    actual = find_recall_vetoes(
        make_indexed_predictions(labels, challenger),
        make_indexed_predictions(labels, champion),
        np.arange(2000),
    )
    assert [veto.name for veto in actual] == ["class7"]


@pytest.mark.parametrize(("error_count", "expected"), [(21, False), (13, False), (0, True)])
def test_partly_correct_group_does_not_count_as_a_correct_trial(error_count, expected):
    """Ten clips of 12 frames: under nine correct clips do not beat the random baseline."""
    labels, groups = np.arange(10).repeat(12) % 2, np.arange(10).repeat(12)
    predicted = np.where(np.arange(120) < error_count, 1 - labels, labels)
    predictions = make_indexed_predictions(labels, predicted)
    assert compare_with_random_baseline(predictions, groups).beaten is expected
