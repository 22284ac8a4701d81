import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from benchmarks.gate import make_calibrated_logits
from trainshed.problems.classification.drift import PredictionProfile, detect_drift
from trainshed.problems.evidence import DriftResult


def sample_outputs(rng, size, classes, signal=4.0, frequencies=None):
    """Return predicted labels, confidences and true labels at class separation `signal`."""
    labels = rng.choice(classes, size, p=frequencies)
    logits = make_calibrated_logits(labels, rng.normal(size=(size, classes)), 4)
    logits[np.arange(size), labels] += 4 * (signal - 4)
    p = softmax(logits, axis=1)
    return p.argmax(axis=1), p.max(axis=1), labels


def sample_profile(rng, size, classes, **options):
    return PredictionProfile.from_predictions(
        *sample_outputs(rng, size, classes, **options)[:2], classes
    )


def sample_reference(rng, size, classes):
    predicted, confidence, labels = sample_outputs(rng, size, classes)
    return [
        PredictionProfile.from_predictions(predicted[labels == k], confidence[labels == k], classes)
        for k in range(classes)
    ]


@pytest.mark.parametrize(
    ("classes", "reference", "batch"),
    [
        (2, 1000, 1),
        (2, 1000, 10),
        (2, 20, 20_000),
        (10, 300, 300),
        (10, 500, 10_000),
        (200, 600, 20),
    ],
)
def test_no_drift_on_same_distribution(classes, reference, batch):
    rng = np.random.default_rng(0)
    pairs = (
        (sample_reference(rng, reference, classes), sample_profile(rng, batch, classes))
        for _ in range(40)
    )
    assert sum(detect_drift(*pair).raised for pair in pairs) <= 1


def test_no_drift_on_significant_but_small_shift():
    rng = np.random.default_rng(0)
    reference, observed = (
        sample_reference(rng, 100_000, 2),
        sample_profile(rng, 500_000, 2, signal=3.8, frequencies=[0.55, 0.45]),
    )
    assert not detect_drift(reference, observed).raised


def test_no_drift_on_higher_confidence():
    rng = np.random.default_rng(0)
    assert not detect_drift(
        sample_reference(rng, 1000, 10), sample_profile(rng, 1000, 10, signal=6)
    ).raised


@pytest.mark.parametrize("classes", [2, 10, 200])
@pytest.mark.parametrize("batch", [30, 5000])
def test_drift_on_out_of_distribution_inputs(classes, batch):
    rng = np.random.default_rng(0)
    drift = detect_drift(
        sample_reference(rng, 1000, classes), sample_profile(rng, batch, classes, signal=0)
    )
    assert drift.raised
    assert "confidence is lower" in drift.reason


@pytest.mark.parametrize("classes", [2, 200])
def test_single_class_batch_is_reported_without_drift(classes):
    reference = sample_reference(np.random.default_rng(0), 2000, classes)
    drift = detect_drift(
        reference, PredictionProfile.from_predictions(np.zeros(30, int), np.ones(30), classes)
    )
    assert not drift.raised
    assert "class mix differs" in drift.reason
    expected_shift = 1 - sum(profile.class_counts[0] for profile in reference) / 2000
    assert drift.figures["class_shift"] == pytest.approx(expected_shift)


def test_no_drift_on_a_batch_of_the_hardest_class():
    rng = np.random.default_rng(0)

    def sample_class(label, size, mean_confidence):
        confidence = rng.normal(mean_confidence, 0.03, size).clip(0.5, 1)
        predicted = np.where(rng.random(size) < confidence, label, 1 - label)
        return PredictionProfile.from_predictions(predicted, confidence, 2)

    reference = [sample_class(0, 900, 0.97), sample_class(1, 300, 0.7)]
    assert not detect_drift(reference, sample_class(1, 2000, 0.7)).raised
    assert detect_drift(reference, sample_class(1, 2000, 0.6)).raised


def test_the_confidence_shift_is_the_kolmogorov_smirnov_distance():
    rng = np.random.default_rng(0)
    reference, observed = sample_outputs(rng, 2000, 10), sample_outputs(rng, 2000, 10, signal=3)
    drift = detect_drift(
        [PredictionProfile.from_predictions(*reference[:2], 10)],
        PredictionProfile.from_predictions(*observed[:2], 10),
    )
    oracle = stats.ks_2samp(observed[1], reference[1], alternative="greater").statistic
    assert drift.figures["confidence_shift"] == pytest.approx(oracle, abs=0.01)
    assert DriftResult.model_validate_json(drift.model_dump_json()) == drift


def test_shard_profiles_sum_to_full_profile():
    predicted, confidence = np.array([0, 2, 2, 1]), np.array([0.5, 1, 0.75, 0.375])
    first, empty, rest = (
        PredictionProfile.from_predictions(predicted[rows], confidence[rows], 4)
        for rows in ([0], [], [1, 2, 3])
    )
    assert first + empty + rest == PredictionProfile.from_predictions(predicted, confidence, 4)
    assert not detect_drift([first], empty).raised
