"""What every registered metric and problem type must satisfy."""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from benchmarks.gate import make_calibrated_logits, make_predictions
from tests.problems.factories import simulate_model
from trainshed.common.errors import InputError
from trainshed.config.validation import validate_config
from trainshed.evaluation.decision import decide_promotion
from trainshed.evaluation.settings import GateSettings
from trainshed.problems.intervals import compute_clustered_variance
from trainshed.problems.metric_registry import METRICS, format_metric
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import PROBLEM_TYPE_NAMES, PROBLEM_TYPES, get_problem_type
from trainshed.problems.scores import Scores, rank_by_metric
from trainshed.project.definition import Project

GROUPS = np.arange(120).repeat(4)
PROJECT = {"name": "pets", "data": "photos"}


def make_grouped_predictions(metric, separation):
    return simulate_model(metric.problem_type, separation, GROUPS).predictions


def encode_predictions(metric, predictions):
    return get_problem_type(metric.name).encode_predictions(predictions)


@pytest.fixture(params=METRICS.names)
def metric(request):
    return METRICS[request.param]


def test_influence_matches_group_bootstrap(metric):
    predictions = make_grouped_predictions(metric, 1.5)
    draws = np.arange(480).reshape(120, 4)[np.random.default_rng(0).integers(120, size=(400, 120))]
    resampled = [
        metric.compute_value(encode_predictions(metric, predictions.select_rows(rows.ravel())))
        for rows in draws
    ]
    encoded = encode_predictions(metric, predictions)

    value, influence = metric.linearise(encoded)

    assert value == pytest.approx(metric.compute_value(encoded))
    assert influence.sum() == pytest.approx(0, abs=1e-6)
    standard_error = compute_clustered_variance(influence, GROUPS) ** 0.5
    assert standard_error == pytest.approx(np.std(resampled), rel=0.15)


@pytest.mark.parametrize("separation", [0.1, 1.5, 20])
def test_interval_contains_value_within_bounds(metric, separation):
    encoded = encode_predictions(metric, make_grouped_predictions(metric, separation))
    estimate = metric.estimate(encoded, GROUPS)
    assert metric.bounds[0] <= estimate.low <= estimate.value <= estimate.high <= metric.bounds[1]


@pytest.mark.parametrize("name", [metric.name for metric in METRICS if metric.can_select_models])
def test_better_model_ranks_first(name):
    metric = METRICS[name]
    problem_type = get_problem_type(metric.name)
    scores = {
        name: problem_type.compute_scores(make_grouped_predictions(metric, separation))
        for name, separation in (("poor", 0.5), ("good", 2.5))
    }
    assert rank_by_metric(scores, metric.name) == ["good", "poor"]
    assert metric.name in scores["good"].model_dump().keys() - Scores.model_fields.keys()


def test_project_file_accepts_metric_and_floor(metric):
    floor = metric.compute_value(encode_predictions(metric, make_grouped_predictions(metric, 1.5)))
    keys = {"problem_type": metric.problem_type, "floors": {metric.name: floor}}
    keys["metric"] = metric.name if metric.can_select_models else None
    assert validate_config(Project, PROJECT | keys).floors == {metric.name: floor}


@pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn warns about absent classes
@pytest.mark.parametrize(("class_count", "example_count"), [(2, 30), (3, 200), (6, 7)])
def test_classification_values_match_scikit_learn(class_count, example_count):
    """Few examples leave classes out, and integer logits tie."""
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=example_count)
    noise = rng.normal(size=(example_count, class_count))
    predictions = make_predictions(labels, make_calibrated_logits(labels, noise, 1).round())
    problem_type = PROBLEM_TYPES["classification"]
    encoded, present = problem_type.encode_predictions(predictions), np.unique(labels)
    predicted, probabilities = encoded.predicted, encoded.probabilities
    areas = [sklearn_metrics.roc_auc_score(labels == c, probabilities[:, c]) for c in present]
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(labels, predicted),
        "macro_f1": sklearn_metrics.f1_score(labels, predicted, labels=present, average="macro"),
        "log_loss": sklearn_metrics.log_loss(labels, probabilities, labels=range(class_count)),
        "roc_auc": np.mean(areas),
    }
    assert problem_type.compute_scores(predictions).metric_values == pytest.approx(
        expected, rel=1e-5
    )


def test_regression_values_match_scikit_learn():
    predictions = simulate_model("regression", 1.5, GROUPS).predictions
    truth, predicted = predictions.truth, predictions.predicted
    expected = {
        "rmse": sklearn_metrics.root_mean_squared_error(truth, predicted),
        "mae": sklearn_metrics.mean_absolute_error(truth, predicted),
        "mse": sklearn_metrics.mean_squared_error(truth, predicted),
        "r2": sklearn_metrics.r2_score(truth, predicted),
        "interval_coverage": np.mean(
            abs(truth - predicted) <= np.diff(predictions.intervals)[:, 0] / 2
        ),
    }
    assert PROBLEM_TYPES["regression"].compute_scores(predictions).metric_values == pytest.approx(
        expected
    )


def test_multilabel_values_match_scikit_learn():
    problem_type, predictions = (
        PROBLEM_TYPES["multilabel"],
        simulate_model("multilabel", 1.5, GROUPS).predictions,
    )
    predictions = replace(
        predictions, probabilities=predictions.probabilities.round(1).clip(0.01, 0.99)
    )  # with ties
    encoded = problem_type.encode_predictions(predictions)
    truth, predicted, probabilities = encoded.truth, encoded.predicted, encoded.probabilities
    expected = {
        "mean_average_precision": sklearn_metrics.average_precision_score(truth, probabilities),
        "mean_f1": sklearn_metrics.f1_score(truth, predicted, average="macro"),
        "micro_f1": sklearn_metrics.f1_score(truth, predicted, average="micro"),
        "exact_match": sklearn_metrics.accuracy_score(truth, predicted),
        "binary_log_loss": 3 * sklearn_metrics.log_loss(truth.ravel(), probabilities.ravel()),
    }
    assert problem_type.compute_scores(predictions).metric_values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metric": "rmse"}, "rmse is for `problem_type: regression`; classification has accuracy"),
        (
            {"problem_type": "multilabel", "floors": {"accuracy": 0.5}},
            "multilabel has mean_average",
        ),
        ({"problem_type": "regression", "metric": "interval_coverage"}, "use it in `floors`"),
        ({"coverage": 0.8}, "`coverage` applies only to `problem_type: regression`"),
    ],
)
def test_keys_must_suit_the_problem_type(keys, message):
    with pytest.raises(InputError, match=message):
        validate_config(Project, PROJECT | keys)


def test_roc_auc_of_one_class_is_undefined():
    predictions = make_predictions(np.zeros(3, int), np.ones((3, 2)))
    assert PROBLEM_TYPES["classification"].compute_scores(predictions).get_value("roc_auc") is None


def test_unknown_names_raise():
    with pytest.raises(InputError, match="Unknown metric 'f2'; expected one of accuracy"):
        format_metric(0.5, "f2")
    for keys in ({"metric": "f2"}, {"floors": {"f2": 0.5}}, {"problem_type": "f2"}):
        with pytest.raises(InputError, match=r"expected .*, got 'f2'"):
            validate_config(Project, PROJECT | keys)


@pytest.mark.parametrize("name", PROBLEM_TYPE_NAMES)
def test_problem_type_runs_from_labels_to_drift(name):
    problem_type, (rule, predictions) = PROBLEM_TYPES[name], simulate_model(name, 2, GROUPS)
    restored = Predictions.from_bytes(predictions.to_bytes())
    encoded = problem_type.encode_predictions(restored)
    reference = problem_type.build_drift_reference(rule, predictions)
    profile = problem_type.build_drift_profile(rule, predictions.probabilities)
    fields = problem_type.apply_decision_rule(rule, predictions.probabilities).fields

    assert get_problem_type(problem_type.select_default_metric([5, 5])) is problem_type
    assert problem_type.compute_scores(restored) == problem_type.compute_scores(predictions)
    assert problem_type.compare_with_baseline(encoded, GROUPS).beaten
    assert not problem_type.compute_loss_gains(encoded, encoded).gains.any()
    assert not problem_type.find_vetoes(encoded, encoded, GROUPS)
    assert not problem_type.detect_drift(reference, profile + profile).raised
    np.testing.assert_equal(problem_type.get_fields(predictions), fields)
    assert 0 < np.count_nonzero(problem_type.measure_errors(predictions)) < len(predictions)
    assert callable(resolve_name(problem_type.target_report))


@pytest.mark.parametrize("name", PROBLEM_TYPE_NAMES)
def test_gate_promotes_only_skilled_and_better_models(name):
    groups = np.arange(400)
    metric = PROBLEM_TYPES[name].select_default_metric([5, 5])

    def decide(separation, seed, champion):
        challenger = simulate_model(name, separation, groups, seed).predictions
        newer = np.zeros(len(groups), bool)
        return decide_promotion(
            challenger, champion, groups=groups, newer=newer, metric=metric, settings=GateSettings()
        ).decision

    champion = simulate_model(name, 1.5, groups).predictions
    assert decide(1e-3, 1, None) == "kept"
    assert decide(1.5, 1, None) == decide(2.5, 1, champion) == "promoted"
    assert decide(1, 1, champion) == "kept"
