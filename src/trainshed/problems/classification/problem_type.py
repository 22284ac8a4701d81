"""Single-label classification as a `ProblemType`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import scipy

from trainshed.datasets import targets
from trainshed.datasets.labels import Target
from trainshed.problems.classification import baseline, calibration, comparison, drift, scoring
from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.classification.trade_off import describe_trade_off
from trainshed.problems.evidence import Estimate
from trainshed.problems.model_card import TargetRule
from trainshed.problems.predictions import Predictions, TargetPredictions
from trainshed.problems.problem_type import DEFAULT_COVERAGE, ProblemType


class Classification(ProblemType[IndexedPredictions]):
    name = "classification"
    loss_metric = "log_loss"
    objective = "trainshed_jobs.problems.classification.objective:ClassificationObjective"
    build_outputs = "trainshed_jobs.problems.classification.outputs:build_outputs"
    target_report = "trainshed.reporting.targets:TargetReport.from_predictions"
    drift_profile_class = drift.PredictionProfile

    encode_target = staticmethod(targets.encode_target)
    encode_predictions = staticmethod(IndexedPredictions.from_predictions)
    compute_scores = staticmethod(scoring.compute_scores)
    compare_with_baseline = staticmethod(baseline.compare_with_random_baseline)
    compute_loss_gains = staticmethod(comparison.compute_loss_gains)
    find_vetoes = staticmethod(comparison.find_recall_vetoes)
    describe_trade_off = staticmethod(describe_trade_off)
    detect_drift = staticmethod(drift.detect_drift)

    def select_default_metric(self, stratum_sizes: Iterable[int]) -> str:
        return scoring.select_default_metric(stratum_sizes)

    def validate_min_recall(self, min_recall: Mapping[str, float], target: Target) -> None:
        calibration.validate_class_names("min_recall", min_recall, target.classes)

    def fit_calibration(
        self, logits: np.ndarray, labels: np.ndarray, train_labels: np.ndarray
    ) -> tuple[float, np.ndarray]:
        return calibration.fit_calibration(logits, labels)

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(logits, axis=1)

    def fit_decision_rule(
        self,
        target: Target,
        outputs: np.ndarray,
        labels: np.ndarray,
        metric_name: str,
        min_recall: Mapping[str, float],
        coverage: float = DEFAULT_COVERAGE,
    ) -> TargetRule:
        weights = calibration.fit_decision_weights(
            outputs, labels, target.classes, metric_name, min_recall
        )
        return TargetRule(name=target.name, classes=target.classes, decision_weights=weights)

    def validate_class_costs(self, costs: Mapping[str, float], classes: Sequence[str]) -> None:
        calibration.validate_class_names("class_costs", costs, classes)

    def apply_class_costs(
        self,
        rule: TargetRule,
        costs: Mapping[str, float],
        validation: Predictions | None,
        min_recall: Mapping[str, float],
    ) -> TargetRule:
        weights = np.multiply(rule.decision_weights, [costs.get(name, 1) for name in rule.classes])
        if validation and min_recall:
            recalls = {rule.classes.index(name): recall for name, recall in min_recall.items()}
            labels = self.encode_predictions(validation).truth
            weights = calibration.increase_weights_for_recall(
                recalls, weights, validation.probabilities, labels
            )
        return rule.model_copy(update={"decision_weights": tuple(weights.tolist())})

    def apply_decision_rule(self, rule: TargetRule, outputs: np.ndarray) -> TargetPredictions:
        labels = rule.predict_classes(outputs)
        fields = {
            "label": np.array(rule.classes, object)[labels],
            "confidence": outputs[np.arange(len(labels)), labels],
        }
        return TargetPredictions(rule.classes, labels, outputs, fields)

    def compute_decision_closeness(self, rule: TargetRule, outputs: np.ndarray) -> np.ndarray:
        second, first = np.sort(outputs * rule.decision_weights, axis=1)[:, -2:].T
        return second / first

    def build_predictions(
        self,
        target: Target,
        rule: TargetRule,
        example_ids: np.ndarray,
        labels: np.ndarray,
        outputs: np.ndarray,
    ) -> Predictions:
        is_labelled = labels >= 0
        # Non-finite outputs become 0, the maximum loss; a NaN would propagate into every mean.
        probabilities = np.nan_to_num(outputs[is_labelled], copy=False, posinf=0, neginf=0)
        return Predictions(
            classes=rule.classes,
            examples=example_ids[is_labelled],
            truth=np.array(target.classes)[labels[is_labelled]],
            predicted=np.array(rule.classes)[rule.predict_classes(probabilities)],
            probabilities=probabilities,
        )

    def get_fields(self, predictions: Predictions) -> dict[str, np.ndarray]:
        confidence = IndexedPredictions.from_predictions(predictions).get_confidence()
        return {"label": predictions.predicted, "confidence": confidence}

    def measure_errors(self, predictions: Predictions) -> np.ndarray:
        encoded = IndexedPredictions.from_predictions(predictions)
        return np.where(encoded.is_correct, 0, 1 + encoded.get_confidence().astype(float))

    def estimate_recall(
        self, predictions: IndexedPredictions, class_name: str, groups: np.ndarray
    ) -> Estimate | None:
        present = {predictions.labels[label]: label for label in np.unique(predictions.truth)}
        if class_name not in present:
            return None
        return scoring.estimate_recall(predictions, present[class_name], groups)

    def build_drift_profile(self, rule: TargetRule, outputs: np.ndarray) -> drift.PredictionProfile:
        predictions = self.apply_decision_rule(rule, outputs)
        return drift.PredictionProfile.from_predictions(
            predictions.labels, predictions.confidence, len(rule.classes)
        )

    def build_drift_reference(
        self, rule: TargetRule, predictions: Predictions
    ) -> list[drift.PredictionProfile]:
        return [
            self.build_drift_profile(rule, predictions.probabilities[predictions.truth == name])
            for name in np.unique(predictions.truth)
        ]


CLASSIFICATION = Classification()
