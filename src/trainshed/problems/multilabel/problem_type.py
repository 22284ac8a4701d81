"""Multi-label classification as a `ProblemType`. Stored labels are text, such as `glass|wet`."""

from collections.abc import Iterable, Mapping

import numpy as np
import scipy

from trainshed.datasets.label_sets import format_label_sets
from trainshed.datasets.labels import UNASSIGNED, Target
from trainshed.problems.classification.calibration import validate_class_names
from trainshed.problems.evidence import Estimate
from trainshed.problems.metric_registry import compute_metric_values
from trainshed.problems.model_card import TargetRule
from trainshed.problems.multilabel import calibration, comparison, drift, encoding
from trainshed.problems.multilabel.predictions import IndicatorPredictions
from trainshed.problems.predictions import Predictions, TargetPredictions
from trainshed.problems.problem_type import DEFAULT_COVERAGE, ProblemType
from trainshed.problems.scores import ClassScores, Scores


class Multilabel(ProblemType[IndicatorPredictions]):
    name = "multilabel"
    loss_metric = "binary_log_loss"
    objective = "trainshed_jobs.problems.multilabel.objective:MultilabelObjective"
    build_outputs = "trainshed_jobs.problems.multilabel.outputs:build_outputs"
    target_report = "trainshed.reporting.problems.multilabel:MultilabelReport.from_predictions"
    drift_profile_class = drift.LabelProfile
    has_label_sets = True

    encode_target = staticmethod(encoding.encode_target)
    recognise_labels = staticmethod(encoding.recognise_labels)
    fit_calibration = staticmethod(calibration.fit_calibration)
    encode_predictions = staticmethod(IndicatorPredictions.from_predictions)
    compare_with_baseline = staticmethod(comparison.compare_with_baseline)
    compute_loss_gains = staticmethod(comparison.compute_loss_gains)
    find_vetoes = staticmethod(comparison.find_recall_vetoes)
    detect_drift = staticmethod(drift.detect_drift)

    def select_default_metric(self, stratum_sizes: Iterable[int]) -> str:
        return "mean_average_precision"

    def validate_min_recall(self, min_recall: Mapping[str, float], target: Target) -> None:
        validate_class_names("min_recall", min_recall, target.outputs)

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)

    def fit_decision_rule(
        self,
        target: Target,
        outputs: np.ndarray,
        labels: np.ndarray,
        metric_name: str,
        min_recall: Mapping[str, float],
        coverage: float = DEFAULT_COVERAGE,
    ) -> TargetRule:
        thresholds = calibration.fit_thresholds(
            outputs, labels, target.outputs, metric_name, min_recall
        )
        return TargetRule(name=target.name, classes=target.outputs, thresholds=thresholds)

    def apply_decision_rule(self, rule: TargetRule, outputs: np.ndarray) -> TargetPredictions:
        is_predicted = outputs >= rule.thresholds
        fields = {
            "label": format_label_sets(is_predicted, rule.classes).astype(object),
            "confidence": _compute_confidence(is_predicted, outputs),
        }
        return TargetPredictions(rule.classes, outputs.argmax(axis=1), outputs, fields)

    def compute_decision_closeness(self, rule: TargetRule, outputs: np.ndarray) -> np.ndarray:
        ratios = np.minimum(outputs, rule.thresholds) / np.maximum(outputs, rule.thresholds)
        return ratios.max(axis=1)

    def build_predictions(
        self,
        target: Target,
        rule: TargetRule,
        example_ids: np.ndarray,
        labels: np.ndarray,
        outputs: np.ndarray,
    ) -> Predictions:
        is_labelled = labels[:, 0] != UNASSIGNED
        # Non-finite outputs become 0; a NaN would propagate into every mean.
        probabilities = np.nan_to_num(outputs[is_labelled], copy=False, posinf=0, neginf=0)
        return Predictions(
            classes=rule.classes,
            examples=example_ids[is_labelled],
            truth=format_label_sets(labels[is_labelled], target.outputs),
            predicted=format_label_sets(probabilities >= rule.thresholds, rule.classes),
            probabilities=probabilities,
        )

    def compute_scores(self, predictions: Predictions) -> Scores:
        encoded = IndicatorPredictions.from_predictions(predictions)
        hits, support, predicted_counts = (
            indicators.sum(axis=0)
            for indicators in (encoded.truth & encoded.predicted, encoded.truth, encoded.predicted)
        )
        return Scores(
            **compute_metric_values(self.name, encoded),
            examples=len(predictions),
            per_class=ClassScores.from_counts(encoded.labels, hits, support, predicted_counts),
            labels=list(encoded.labels),
            confusion=[],
        )

    def get_fields(self, predictions: Predictions) -> dict[str, np.ndarray]:
        encoded = IndicatorPredictions.from_predictions(predictions)
        confidence = _compute_confidence(encoded.predicted, encoded.probabilities)
        return {"label": predictions.predicted, "confidence": confidence}

    def measure_errors(self, predictions: Predictions) -> np.ndarray:
        losses = IndicatorPredictions.from_predictions(predictions).compute_log_losses()
        return losses * (predictions.truth != predictions.predicted)

    def format_label(self, label: str) -> str:
        return label or encoding.NO_LABEL_STRATUM

    def estimate_recall(
        self, predictions: IndicatorPredictions, class_name: str, groups: np.ndarray
    ) -> Estimate | None:
        is_present = predictions.truth.any(axis=0) & np.equal(predictions.labels, class_name)
        if not is_present.any():
            return None
        return comparison.estimate_recall(predictions, int(is_present.argmax()), groups)

    def build_drift_profile(self, rule: TargetRule, outputs: np.ndarray) -> drift.LabelProfile:
        counts = (outputs >= rule.thresholds).sum(axis=0).tolist()
        return drift.LabelProfile(
            labels=rule.classes, label_counts=counts, example_count=len(outputs)
        )


def _compute_confidence(is_predicted: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the probability that all of an example's decisions are correct, if independent."""
    return np.where(is_predicted, probabilities, 1 - probabilities).prod(axis=1)


MULTILABEL = Multilabel()
