"""The interface of a problem type: everything that depends on what kind of value is predicted."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from trainshed.common.errors import InputError
from trainshed.common.registry import Registry
from trainshed.problems.metric_registry import METRICS

if TYPE_CHECKING:
    import numpy as np
    from pydantic import BaseModel

    from trainshed.common.finding import Finding
    from trainshed.config.targets import TargetSettings
    from trainshed.datasets.labels import Target
    from trainshed.datasets.targets import EncodedTarget
    from trainshed.problems.evidence import DriftResult, Estimate, RandomBaseline, RecallVeto
    from trainshed.problems.model_card import TargetRule
    from trainshed.problems.predictions import Predictions, TargetPredictions
    from trainshed.problems.scores import Scores


DEFAULT_COVERAGE = 0.9


class LossGains(NamedTuple):
    """The gate's paired observations. Each array has shape (example_count,)."""

    gains: np.ndarray
    """The champion's loss minus the challenger's."""
    null_variances: np.ndarray
    """A lower bound on each gain's variance if the models are equal; 0 if none is known."""
    is_new_class: np.ndarray
    """Whether only the challenger can predict the example's label."""
    new_classes: list[str]


class ProblemType[Encoded](ABC):
    """An instance in `problem_type.py` of a subpackage, and named after it, is registered.

    Methods handle one target. `outputs` are that target's columns of the saved model's output,
    float (example_count, output_count), and `logits` are the same before calibration and
    activation. `labels` are an `EncodedTarget.truth`, and `groups` is int (example_count,).
    """

    name: str
    loss_metric: str
    """The name of the mean per-example loss."""
    objective: str
    """`module:class` of its `trainshed_jobs.problems.objective.Objective`."""
    build_outputs: str
    """`module:function` of (calibrated logits, target slices) that returns the Keras outputs."""
    target_report: str
    """`module:function` of (name, test scores, snapshot, predictions by split) for the report."""
    drift_profile_class: type[BaseModel]
    """The result of `build_drift_profile`. It has `example_count` and supports `+`."""
    has_numeric_labels: bool = False
    """Whether readers parse label cells as numbers, in the format of their file."""
    has_label_sets: bool = False
    """Whether an empty cell is a label too, and `label` may list a 0/1 column per label."""

    def recognise_labels(
        self, column: str, values: Sequence[str], counts: np.ndarray
    ) -> str | None:
        """Return a predicate of `column` if its distinct `values` look like this type's labels."""
        return None

    @abstractmethod
    def encode_target(
        self, target_settings: TargetSettings, values: Sequence[str], value_indices: np.ndarray
    ) -> EncodedTarget:
        """Encode examples given as indices into the distinct `values`; "" is unlabelled."""

    @abstractmethod
    def select_default_metric(self, stratum_sizes: Iterable[int]) -> str:
        """Return a metric name, given the number of training examples in each stratum."""

    @abstractmethod
    def validate_min_recall(self, min_recall: Mapping[str, float], target: Target) -> None:
        """Raise `InputError` if `min_recall` cannot apply to `target`."""

    def validate_coverage(self, coverage: float, example_count: int) -> None:
        """Raise `InputError` if `example_count` validation examples are too few for `coverage`."""
        return None

    @abstractmethod
    def fit_calibration(
        self, logits: np.ndarray, labels: np.ndarray, train_labels: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the scale and the bias, (output_count,), to apply to held-out `logits`."""

    @abstractmethod
    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        """Map calibrated `logits` to outputs, as the layers of `build_outputs` do."""

    @abstractmethod
    def fit_decision_rule(
        self,
        target: Target,
        outputs: np.ndarray,
        labels: np.ndarray,
        metric_name: str,
        min_recall: Mapping[str, float],
        coverage: float = DEFAULT_COVERAGE,
    ) -> TargetRule:
        """Fit the rule that turns outputs into predictions, on validation examples."""

    def validate_class_costs(self, costs: Mapping[str, float], classes: Sequence[str]) -> None:
        """Raise `InputError` if `costs` cannot apply to a target with these `classes`."""
        if costs:
            raise InputError(f"class_costs does not apply to problem_type {self.name}.")

    def apply_class_costs(
        self,
        rule: TargetRule,
        costs: Mapping[str, float],
        validation: Predictions | None,
        min_recall: Mapping[str, float],
    ) -> TargetRule:
        """Return `rule` adjusted for each class's cost of a miss, still meeting `min_recall`."""
        return rule

    @abstractmethod
    def apply_decision_rule(self, rule: TargetRule, outputs: np.ndarray) -> TargetPredictions:
        """Return the predictions for unlabelled inputs."""

    @abstractmethod
    def compute_decision_closeness(self, rule: TargetRule, outputs: np.ndarray) -> np.ndarray:
        """Return how near each prediction is to changing, from 0 to 1: float (example_count,)."""

    @abstractmethod
    def build_predictions(
        self,
        target: Target,
        rule: TargetRule,
        example_ids: np.ndarray,
        labels: np.ndarray,
        outputs: np.ndarray,
    ) -> Predictions:
        """Return the stored predictions for the examples that have a label for `target`."""

    @abstractmethod
    def encode_predictions(self, predictions: Predictions) -> Encoded:
        """Convert `predictions` to the form that the metrics and the methods below take."""

    @abstractmethod
    def compute_scores(self, predictions: Predictions) -> Scores:
        """Compute every metric of this problem type."""

    @abstractmethod
    def measure_errors(self, predictions: Predictions) -> np.ndarray:
        """Return how serious each error is, and 0 for a correct prediction: (example_count,)."""

    def format_label(self, label: Any) -> str:
        """Format an element of `Predictions.truth` or `predicted` for display."""
        return str(label)

    @abstractmethod
    def get_fields(self, predictions: Predictions) -> dict[str, np.ndarray]:
        """Return the `TargetPredictions.fields` of stored predictions."""

    def format_fields(self, fields: Mapping[str, Any]) -> tuple[str, str]:
        """Format one example's prediction and its certainty for display."""
        return self.format_label(fields["label"]), f"{fields['confidence']:.1%}"

    @abstractmethod
    def compare_with_baseline(self, predictions: Encoded, groups: np.ndarray) -> RandomBaseline:
        """Test whether the model beats one that ignores its input."""

    @abstractmethod
    def compute_loss_gains(self, challenger: Encoded, champion: Encoded) -> LossGains:
        """Compare the per-example losses of two models on the same examples."""

    def check_test_predictions(
        self, rule: TargetRule, predictions: Predictions, groups: np.ndarray
    ) -> list[Finding]:
        """Return a finding for each promise of `rule` that the test examples contradict."""
        return []

    def find_vetoes(
        self, challenger: Encoded, champion: Encoded, groups: np.ndarray
    ) -> list[RecallVeto]:
        """Return the regressions that block promotion regardless of the mean gain."""
        return []

    def describe_trade_off(self, predictions: Encoded, metric_name: str) -> str | None:
        """Say what the metric's decision rule costs in another metric, or None if nothing."""
        return None

    def estimate_recall(
        self, predictions: Encoded, class_name: str, groups: np.ndarray
    ) -> Estimate | None:
        """Return the recall that `min_recall` constrains, or None if no example measures it."""
        return None

    @abstractmethod
    def build_drift_profile(self, rule: TargetRule, outputs: np.ndarray) -> Any:
        """Summarise finite `outputs` in constant memory."""

    def build_drift_reference(self, rule: TargetRule, predictions: Predictions) -> Any:
        """Summarise held-out `predictions` for `detect_drift`."""
        return self.build_drift_profile(rule, predictions.probabilities)

    @abstractmethod
    def detect_drift(self, reference: Any, observed: Any) -> DriftResult:
        """Test the `observed` profile of new inputs against that of held-out examples."""


PROBLEM_TYPES: Registry[ProblemType[Any]] = Registry(
    "problem type", ProblemType, "trainshed.problems", "problem_type"
)
# A lookup in the registry imports NumPy, so project files are validated by the package names.
PROBLEM_TYPE_NAMES = tuple(
    child.name for child in pkgutil.iter_modules([str(Path(__file__).parent)]) if child.ispkg
)

if TYPE_CHECKING:
    ProblemTypeName = str
else:
    ProblemTypeName = Literal[PROBLEM_TYPE_NAMES]


def get_problem_type(metric_name: str) -> ProblemType[Any]:
    """Return the problem type that owns the metric, and therefore any run that it judged."""
    return PROBLEM_TYPES[METRICS[metric_name].problem_type]
