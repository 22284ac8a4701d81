"""The promotion rule, applied to two models' predictions on the same test examples."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainshed.common.finding_kinds.gate import CHAMPION_BELOW_MIN_RECALL
from trainshed.evaluation import reasons
from trainshed.evaluation.approval import ApprovalReason, convert_to_findings
from trainshed.evaluation.paired import compare_models
from trainshed.evaluation.settings import GateSettings
from trainshed.evaluation.verdict import Decision, Evidence, Verdict
from trainshed.problems.intervals import compute_one_sided_lower_bound
from trainshed.problems.metric import FLOAT_TOLERANCE
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import ProblemType, get_problem_type

LOSS_MARGIN, METRIC_MARGIN = 0.1, 0.07
"""Non-inferiority margins, relative to the champion's loss and error."""


def decide_promotion(
    challenger: Predictions,
    champion: Predictions | None,
    *,
    groups: np.ndarray,
    newer: np.ndarray,
    metric: str,
    settings: GateSettings,
    approval_reasons: Sequence[ApprovalReason] = (),
    has_more_data: bool = False,
) -> Verdict:
    """Decide whether to promote the challenger, keep the champion or request approval.

    The challenger must beat the random baseline and meet `floors` and `min_recall`. To replace a
    champion, its metric must be no worse, no class may be vetoed, and its log loss must improve.
    The improvement is tested on all examples and on the newer ones, each one-sided at 2.5%, so an
    equal model passes at most 5% of the time. A challenger with more data need only be
    non-inferior; see `_is_non_inferior`.

    Args:
        challenger: Predictions on test examples that neither model trained or validated on.
        champion: Predictions on the same examples in the same order, or None.
        groups: Group ids, int (example_count,).
        newer: Whether each example postdates the champion's training, bool (example_count,).
        metric: The name of the project's primary metric, which determines the problem type.
        settings: Supplies `floors` and `min_recall`.
        approval_reasons: The result of `get_approval_reasons`.
        has_more_data: Whether the challenger trained on examples that the champion did not have.
    """
    if champion is not None and not _have_same_examples(challenger, champion):
        raise ValueError("`champion` must hold the examples and labels of `challenger`, in order.")
    if not len(challenger):
        return Verdict(decision="kept", reason=reasons.NO_EXAMPLES_REASON)

    problem_type = get_problem_type(metric)
    challenger_encoded = problem_type.encode_predictions(challenger)
    champion_encoded = None if champion is None else problem_type.encode_predictions(champion)
    evidence = Evidence(
        metric=metric,
        challenger=METRICS[metric].estimate(challenger_encoded, groups),
        guessing=problem_type.compare_with_baseline(challenger_encoded, groups),
        comparison=None
        if champion_encoded is None
        else compare_models(
            problem_type, challenger_encoded, champion_encoded, groups, newer, METRICS[metric]
        ),
    )

    def build_verdict(
        decision: Decision, clause: str, pending_reasons: Sequence[ApprovalReason] = ()
    ) -> Verdict:
        return Verdict(
            decision=decision,
            reason=reasons.format_reason(clause, pending_reasons),
            evidence=evidence,
            findings=convert_to_findings(pending_reasons),
        )

    if not evidence.guessing.beaten:
        return build_verdict("kept", reasons.describe_baseline_failure(evidence.guessing))
    if shortfall := _find_floor_violation(
        challenger_encoded, settings.floors, groups
    ) or _find_recall_violation(problem_type, challenger_encoded, settings, groups):
        return build_verdict("kept", f"the challenger's {shortfall}")

    is_better, clause = _assess_evidence(evidence)
    if not is_better and has_more_data and _is_non_inferior(evidence, groups):
        is_better, clause = True, reasons.describe_non_inferiority(evidence)
    if is_better:
        return build_verdict(
            "pending" if approval_reasons else "promoted", clause, approval_reasons
        )
    # Meeting a new `min_recall` lowers other classes' recall without improving log loss, so the
    # comparison cannot decide this case.
    if champion_encoded is not None and (
        shortfall := _find_recall_violation(problem_type, champion_encoded, settings, groups)
    ):
        approval_reasons = [
            *approval_reasons,
            ApprovalReason(
                f"the champion's {shortfall}",
                invalidates_comparison=True,
                kind=CHAMPION_BELOW_MIN_RECALL,
            ),
        ]
    blocking_reasons = [reason for reason in approval_reasons if reason.invalidates_comparison]
    return build_verdict("pending" if blocking_reasons else "kept", clause, blocking_reasons)


def _assess_evidence(evidence: Evidence) -> tuple[bool, str]:
    """Return whether the challenger is significantly better, and a clause that explains why."""
    comparison = evidence.comparison
    if comparison is None:
        return True, reasons.describe_first_model(evidence)
    metric = METRICS[evidence.metric]
    if metric.get_signed_score(comparison.difference.value) < -metric.get_tolerance(
        comparison.champion.value
    ):
        return False, reasons.describe_worse_metric(evidence, comparison)
    if comparison.vetoes:
        return False, reasons.describe_vetoes(comparison.vetoes)
    for gain, on_newer in ((comparison.gain, False), (comparison.newer_gain, True)):
        if gain and gain.low > METRICS[metric.loss_metric].get_tolerance(comparison.champion_loss):
            return True, reasons.describe_gain(evidence, comparison, gain, on_newer)
    return False, reasons.describe_insufficient_gain(evidence, comparison)


def _is_non_inferior(evidence: Evidence, groups: np.ndarray) -> bool:
    """Return whether the evidence rules out a tenth more errors, one-sided at 5%.

    A tenth more errors adds a tenth to an accurate model's log loss, but less to that of a model
    near the random baseline, whose loss is the maximum. So the margin is scaled by the skill.
    """
    comparison, metric = evidence.comparison, METRICS[evidence.metric]
    if comparison is None or comparison.gain is None or comparison.vetoes:
        return False
    champion_error = metric.get_error(comparison.champion.value)
    return (
        compute_one_sided_lower_bound(comparison.gain, groups)
        > -LOSS_MARGIN * evidence.guessing.compute_skill() * comparison.champion_loss
        and metric.get_signed_score(comparison.difference.value)
        >= -METRIC_MARGIN * champion_error - metric.get_tolerance(comparison.champion.value)
    )


def _find_floor_violation(
    predictions: object, floors: Mapping[str, float], groups: np.ndarray
) -> str:
    for name, floor in floors.items():
        score = METRICS[name].estimate(predictions, groups)
        if METRICS[name].get_signed_score(score.value - floor) < -METRICS[name].get_tolerance(
            floor
        ):
            return reasons.describe_floor_violation(name, score, floor)
    return ""


def _find_recall_violation[Encoded](
    problem_type: ProblemType[Encoded],
    predictions: Encoded,
    settings: GateSettings,
    groups: np.ndarray,
) -> str:
    for name, required_recall in settings.min_recall.items():
        class_recall = problem_type.estimate_recall(predictions, name, groups)
        if class_recall is None:
            return reasons.describe_unmeasured_recall(name)
        if class_recall.value < required_recall - FLOAT_TOLERANCE:
            return reasons.describe_recall_violation(name, class_recall, required_recall)
    return ""


def _have_same_examples(first: Predictions, second: Predictions) -> bool:
    return np.array_equal(first.examples, second.examples) and np.array_equal(
        first.truth, second.truth
    )
