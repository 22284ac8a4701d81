import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.gate import make_calibrated_logits, make_predictions
from trainshed.common.errors import InputError
from trainshed.problems.classification.calibration import fit_calibration, fit_decision_weights
from trainshed.problems.classification.scoring import compute_scores, select_default_metric


def sample_logits(counts, separation, seed=0):
    """Return logits and labels of a model trained on balanced classes."""
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), len(counts)))
    return make_calibrated_logits(labels, noise, separation), labels


def fit_and_score(counts, separation, metric, min_recall=None, seed=0):
    """Fit on a validation sample of `counts`, and score on a 20 times larger sample."""
    logits, labels = sample_logits(counts, separation, seed)
    scale, bias = fit_calibration(logits, labels)
    classes = [f"class{i}" for i in range(len(counts))]
    p = softmax(scale * logits + bias, axis=1)
    weights = fit_decision_weights(p, labels, classes, metric, min_recall or {})
    logits, labels = sample_logits(20 * np.array(counts), separation, seed=999)
    return compute_scores(make_predictions(labels, scale * logits + bias, classes, weights))


@pytest.mark.parametrize("distortion", [0.02, 1, 300])
def test_calibration_recovers_scale_and_class_frequencies(distortion):
    logits, labels = sample_logits([20_000, 1000], separation=2)
    scale, bias = fit_calibration(distortion * logits, labels)
    assert scale * distortion == pytest.approx(1, abs=0.05)
    assert bias[0] - bias[1] == pytest.approx(np.log(20), abs=0.1)


def test_calibration_adds_no_bias_when_logits_include_class_prior():
    logits, labels = sample_logits([20_000, 1000], separation=2)
    _, bias = fit_calibration(logits + np.log([20, 1]), labels)
    assert bias[0] - bias[1] == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize("margin", [1, 5, 200])
@pytest.mark.parametrize(("classes", "per_class"), [(2, 10), (2, 500), (200, 3)])
def test_calibration_on_perfect_validation_expects_half_an_error(classes, per_class, margin):
    labels = np.arange(classes).repeat(per_class)
    logits = margin * np.eye(classes)[labels]
    scale, bias = fit_calibration(logits, labels)
    p = softmax(scale * logits + bias, axis=1)
    assert np.array_equal(p.argmax(axis=1), labels)
    assert 0.25 < np.sum(1 - p.max(axis=1)) < 1


def test_a_class_absent_from_validation_can_still_be_predicted():
    logits, labels = sample_logits([50, 50, 0], separation=4)
    scale, bias = fit_calibration(logits, labels)
    p = softmax(scale * logits + bias, axis=1)
    weights = fit_decision_weights(p, labels, ["a", "b", "c"], "balanced_accuracy", {"c": 0.9})
    logits, labels = sample_logits([500] * 3, separation=4, seed=1)
    scores = compute_scores(make_predictions(labels, scale * logits + bias, weights=weights))
    assert min(class_scores.recall for class_scores in scores.per_class) > 0.9


def test_calibration_does_not_overfit_200_small_classes():
    scale, bias = fit_calibration(*sample_logits([3] * 200, separation=3.5))
    logits, labels = sample_logits([25] * 200, separation=3.5, seed=1)
    ideal, calibrated = (
        compute_scores(make_predictions(labels, z)) for z in (logits, scale * logits + bias)
    )
    assert calibrated.log_loss < 1.03 * ideal.log_loss
    assert calibrated.accuracy > ideal.accuracy - 0.01


def test_uninformative_logits_calibrate_to_class_frequencies():
    labels = np.repeat([0, 1], [300, 100])
    for logits in (np.zeros((400, 2)), np.random.default_rng(0).normal(0, 5, (400, 2))):
        scale, bias = fit_calibration(logits, labels)
        assert np.quantile(
            softmax(scale * logits + bias, axis=1)[:, 0], [0.1, 0.9]
        ) == pytest.approx(0.75, abs=0.05)


def test_calibration_rejects_non_finite_logits():
    with pytest.raises(ValueError, match="NaN or infinity"):
        fit_calibration(np.array([[0, np.nan]]), np.array([0]))


def test_default_metric_recalls_rare_class_at_20_to_1():
    counts = [600, 30]
    # The optimal balanced rule has recall Φ(1.5 / √2) = 85.6% on each class.
    common, rare = fit_and_score(counts, 1.5, select_default_metric(counts)).per_class
    assert (common.recall, rare.recall) == pytest.approx((0.856, 0.856), abs=0.05)
    assert fit_and_score(counts, 1.5, "accuracy").per_class[1].recall < 0.5


def test_decision_weights_maximise_their_metric():
    scores = {
        m: fit_and_score([4000, 200], 1.5, m) for m in ("accuracy", "balanced_accuracy", "macro_f1")
    }
    for metric in scores:
        assert max(scores, key=lambda rule: getattr(scores[rule], metric)) == metric


def test_min_recall_holds_on_new_examples():
    runs = [fit_and_score([300, 100], 1.5, "accuracy", {"class1": 0.9}, seed) for seed in range(20)]
    assert sum(run.per_class[1].recall >= 0.9 for run in runs) >= 18
    assert np.mean([run.per_class[0].recall for run in runs]) > 0.6


def test_multiple_min_recalls_are_met_together():
    logits, labels = sample_logits([200] * 3, separation=1.5)
    min_recall = {"class0": 0.8, "class1": 0.8}
    weights = fit_decision_weights(
        softmax(logits, axis=1), labels, [*min_recall, "c"], "accuracy", min_recall
    )
    before, after = (
        compute_scores(make_predictions(labels, logits, weights=w)).per_class for w in (1, weights)
    )
    assert (
        min(class_scores.recall for class_scores in before[:2])
        < 0.8
        <= min(class_scores.recall for class_scores in after[:2])
    )


def test_conflicting_min_recalls_leave_weights_unchanged():
    impossible = {"class0": 0.99, "class1": 0.99}
    assert fit_and_score([200] * 2, 1, "accuracy", impossible) == fit_and_score(
        [200] * 2, 1, "accuracy"
    )


def test_min_recall_for_unknown_class_lists_valid_classes():
    with pytest.raises(InputError, match=r"'defects'.*good, defect"):
        fit_decision_weights(
            np.eye(2), np.arange(2), ["good", "defect"], "accuracy", {"defects": 0.9}
        )
