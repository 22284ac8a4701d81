import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as oracle

from benchmarks.gate import make_calibrated_logits, make_predictions
from trainshed.problems.classification.scoring import compute_scores, select_default_metric
from trainshed.problems.scores import Scores, select_best_name


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.integers(2, 6), st.integers(1, 40))
def test_class_scores_agree_with_scikit_learn(seed, classes, size):
    """Small sizes leave classes out, and whole-number logits tie."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=size)
    logits = make_calibrated_logits(labels, rng.normal(size=(size, classes)), 1).round()
    predictions = make_predictions(labels, logits, weights=rng.uniform(1, 3, classes))
    truth, predicted, names = predictions.truth, predictions.predicted, predictions.classes

    scores = compute_scores(predictions)

    expected = oracle.precision_recall_fscore_support(
        truth, predicted, labels=names, average=None, zero_division=0
    )
    actual = [(c.precision, c.recall, c.f1, c.support) for c in scores.per_class]
    assert np.transpose(actual) == pytest.approx(np.array(expected))
    assert scores.confusion == oracle.confusion_matrix(truth, predicted, labels=names).tolist()


def test_class_unknown_to_model_counts_as_error():
    logits = np.log([[0.8, 0.2], [0.5, 0.5], [0.9, 0.1]])
    scores = compute_scores(make_predictions(np.array([0, 0, 2]), logits, ["cat", "dog", "bird"]))

    assert scores.labels == ["cat", "dog", "bird"]
    assert scores.confusion == [[2, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert scores.balanced_accuracy == 0.5
    assert scores.log_loss == pytest.approx((0.22314 + 0.69315 + 16.11810) / 3, abs=1e-5)
    assert Scores.model_validate_json(scores.model_dump_json()) == scores


def test_confusion_matrix_is_omitted_for_many_classes():
    labels = np.arange(300).repeat(2)
    scores = compute_scores(make_predictions(labels, np.eye(300)[np.maximum(labels, 1)]))
    assert (scores.confusion, scores.per_class[1].precision) == ([], 0.5)
    assert scores.balanced_accuracy == pytest.approx(299 / 300)


def test_scoring_rejects_empty_predictions():
    with pytest.raises(ValueError, match="no example"):
        compute_scores(make_predictions(np.array([], int), np.zeros((0, 2))))


@pytest.mark.parametrize(
    ("counts", "metric"),
    [
        ([100, 100], "accuracy"),
        ([120, 90, 0], "accuracy"),
        ([200, 100], "balanced_accuracy"),
        ([2000, 2000, 100], "balanced_accuracy"),
    ],
)
def test_the_default_metric_follows_the_class_sizes(counts, metric):
    assert select_default_metric(counts) == metric


def test_best_model_is_selected_by_metric_then_log_loss():
    labels = np.array([0, 0, 0, 1])
    margins = {"timid": [1, 1, 1, -1], "surer": [2, 2, 2, -2], "bold": [9, 9, 9, 0.1]}
    scores = {
        name: compute_scores(make_predictions(labels, np.c_[m, [0] * 4]))
        for name, m in margins.items()
    }
    assert select_best_name(scores, "accuracy") == "surer"
    del scores["surer"]
    assert select_best_name(scores, "accuracy") == "timid"
    assert select_best_name(scores, "log_loss") == "bold"
