"""Regression as a `ProblemType`. A network's logit is the standardised value."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.gate import LOW_COVERAGE
from trainshed.datasets.labels import Target
from trainshed.problems.evidence import RandomBaseline
from trainshed.problems.intervals import compute_baseline_margin
from trainshed.problems.metric_registry import METRICS, compute_metric_values
from trainshed.problems.model_card import TargetRule
from trainshed.problems.predictions import Predictions, TargetPredictions
from trainshed.problems.problem_type import DEFAULT_COVERAGE, LossGains, ProblemType
from trainshed.problems.regression import conformal, drift, encoding
from trainshed.problems.regression.metric import format_number
from trainshed.problems.scores import Scores


class Regression(ProblemType[Predictions]):
    name = "regression"
    loss_metric = "mse"
    objective = "trainshed_jobs.problems.regression.objective:RegressionObjective"
    build_outputs = "trainshed_jobs.problems.regression.outputs:build_outputs"
    target_report = "trainshed.reporting.problems.regression:RegressionReport.from_predictions"
    drift_profile_class = drift.ValueProfile
    has_numeric_labels = True

    encode_target = staticmethod(encoding.encode_target)
    recognise_labels = staticmethod(encoding.recognise_labels)
    validate_coverage = staticmethod(conformal.validate_coverage)
    detect_drift = staticmethod(drift.detect_drift)

    def select_default_metric(self, stratum_sizes: Iterable[int]) -> str:
        return "rmse"

    def validate_min_recall(self, min_recall: Mapping[str, float], target: Target) -> None:
        if min_recall:
            raise InputError("`min_recall` does not apply to regression. Use `floors` instead.")

    def fit_calibration(
        self, logits: np.ndarray, labels: np.ndarray, train_labels: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Undo the standardisation. A fit to held-out examples would only add its variance."""
        mean, deviation = encoding.compute_standardisation(train_labels)
        return deviation, np.array([mean])

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def fit_decision_rule(
        self,
        target: Target,
        outputs: np.ndarray,
        labels: np.ndarray,
        metric_name: str,
        min_recall: Mapping[str, float],
        coverage: float = DEFAULT_COVERAGE,
    ) -> TargetRule:
        interval = conformal.fit_interval_rule(outputs[:, 0].astype(float), labels[:, 0], coverage)
        return TargetRule(name=target.name, classes=target.outputs, interval=interval)

    def apply_decision_rule(self, rule: TargetRule, outputs: np.ndarray) -> TargetPredictions:
        assert rule.interval
        lower, upper = conformal.compute_intervals(rule.interval, outputs[:, 0]).T
        fields = {"value": outputs[:, 0], "lower": lower, "upper": upper}
        return TargetPredictions((), np.zeros(len(outputs), int), outputs, fields)

    def compute_decision_closeness(self, rule: TargetRule, outputs: np.ndarray) -> np.ndarray:
        """A number has no boundary to cross, so rank by the interval's width, from 0 to 0.5."""
        assert rule.interval
        radii = np.interp(outputs[:, 0], rule.interval.values, rule.interval.radii)
        return radii / (2 * max(rule.interval.radii) or 1)

    def build_predictions(
        self,
        target: Target,
        rule: TargetRule,
        example_ids: np.ndarray,
        labels: np.ndarray,
        outputs: np.ndarray,
    ) -> Predictions:
        assert rule.interval
        is_labelled = ~np.isnan(labels[:, 0])
        # A non-finite output scores as a typical prediction; a NaN would propagate into every mean.
        outputs = np.where(np.isfinite(outputs), outputs, float(np.median(rule.interval.values)))
        predicted = outputs[is_labelled, 0].astype(float)
        return Predictions(
            classes=rule.classes,
            examples=example_ids[is_labelled],
            truth=labels[is_labelled, 0],
            predicted=predicted,
            probabilities=outputs[is_labelled],
            intervals=conformal.compute_intervals(rule.interval, predicted),
        )

    def encode_predictions(self, predictions: Predictions) -> Predictions:
        return predictions

    def compute_scores(self, predictions: Predictions) -> Scores:
        return Scores(
            **compute_metric_values(self.name, predictions),
            examples=len(predictions),
            per_class=[],
            labels=[],
            confusion=[],
        )

    def measure_errors(self, predictions: Predictions) -> np.ndarray:
        """Return the distance from each prediction, or 0 if its interval holds the true value."""
        assert predictions.intervals is not None
        truth = predictions.truth
        is_outside = truth != truth.clip(*predictions.intervals.T)
        return np.abs(truth - predictions.predicted) * is_outside

    def format_label(self, label: float) -> str:
        return format_number(label)

    def get_fields(self, predictions: Predictions) -> dict[str, np.ndarray]:
        assert predictions.intervals is not None
        lower, upper = predictions.intervals.T
        return {"value": predictions.predicted, "lower": lower, "upper": upper}

    def format_fields(self, fields: Mapping[str, Any]) -> tuple[str, str]:
        value, lower, upper = (format_number(fields[name]) for name in ("value", "lower", "upper"))
        return value, f"{lower} to {upper}"

    def compare_with_baseline(self, predictions: Predictions, groups: np.ndarray) -> RandomBaseline:
        """Test R² against 0, which no constant or input-independent prediction exceeds."""
        metric = METRICS["r2"]
        margin = compute_baseline_margin(metric.linearise(predictions).influence, groups)
        score = metric.estimate(predictions, groups)
        return RandomBaseline(
            metric=metric.name, score=score, chance=0, by_luck=margin, beaten=score.value > margin
        )

    def compute_loss_gains(self, challenger: Predictions, champion: Predictions) -> LossGains:
        gains = (champion.predicted - champion.truth) ** 2 - (
            challenger.predicted - challenger.truth
        ) ** 2
        return LossGains(gains, np.zeros(len(gains)), np.zeros(len(gains), bool), [])

    def check_test_predictions(
        self, rule: TargetRule, predictions: Predictions, groups: np.ndarray
    ) -> list[Finding]:
        """The interval is doubled, since the validation sample's noise adds to the test's."""
        assert rule.interval
        metric = METRICS["interval_coverage"]
        observed, promised = metric.estimate(predictions, groups), rule.interval.coverage
        if observed.value + 2 * (observed.high - observed.value) >= promised:
            return []
        message = (
            f"The prediction intervals hold {observed.value:.1%} of the test values, but "
            f"`coverage` is {promised:.1%}."
        )
        return [LOW_COVERAGE.create_finding(message)]

    def build_drift_profile(self, rule: TargetRule, outputs: np.ndarray) -> drift.ValueProfile:
        assert rule.interval
        return drift.ValueProfile.from_values(rule.interval, outputs[:, 0])


REGRESSION = Regression()
