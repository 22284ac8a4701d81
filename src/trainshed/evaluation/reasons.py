"""Verdict messages. Each `describe_*` function returns a clause for `format_reason`."""

from collections.abc import Sequence

from trainshed.evaluation.approval import ApprovalReason, format_names
from trainshed.evaluation.verdict import Comparison, Evidence
from trainshed.problems.evidence import Estimate, RandomBaseline, RecallVeto
from trainshed.problems.metric_registry import METRICS, format_metric
from trainshed.problems.regression.metric import format_number

NO_EXAMPLES_REASON = (
    "There is no test example unseen by both models, so they cannot be compared; "
    "add labelled examples."
)


def format_reason(clause: str, approval_reasons: Sequence[ApprovalReason]) -> str:
    if approval_reasons:
        causes = " and ".join(reason.message for reason in approval_reasons)
        return f"Approval is required because {causes}; {clause}."
    return f"{clause[0].upper()}{clause[1:]}."


def describe_baseline_failure(baseline: RandomBaseline) -> str:
    score, metric = baseline.score, METRICS[baseline.metric]
    if baseline.chance == 1 and metric.is_percentage:
        return (
            "the test examples are all of one class, so the random baseline cannot be tested; "
            "add examples of the other classes"
        )
    if min(map(metric.get_error, (score.value, baseline.by_luck))) == 0:
        return (
            f"the {score.examples:,} test examples are too few or too correlated to distinguish "
            f"the challenger's {metric.display_name} of {format_estimate(score, metric.name)} "
            "from the random baseline; add examples"
        )
    return (
        "the challenger does not beat the random baseline at 99% confidence: its "
        f"{metric.display_name} on {score.examples:,} test examples is "
        f"{format_estimate(score, metric.name)}, and the baseline reaches "
        f"{metric.format_value(baseline.by_luck)}"
    )


def describe_floor_violation(metric: str, score: Estimate, floor: float) -> str:
    return (
        f"test {METRICS[metric].display_name} of {format_estimate(score, metric)} misses "
        "the project's floor of "
        f"{format_metric(floor, metric)}"
    )


def describe_recall_violation(class_name: str, recall: Estimate, required_recall: float) -> str:
    return (
        f"recall of {format_estimate(recall, 'accuracy')} on {format_names([class_name])} misses "
        f"the {required_recall:.1%} "
        "required by min_recall"
    )


def describe_unmeasured_recall(class_name: str) -> str:
    return (
        f"recall on {format_names([class_name])}, which min_recall names, has no test example "
        "to measure it"
    )


def describe_first_model(evidence: Evidence) -> str:
    metric, score = evidence.metric, evidence.challenger
    return (
        f"the challenger beats the random baseline (no champion was compared): its "
        f"{METRICS[metric].display_name} on {score.examples:,} test examples is "
        f"{format_estimate(score, metric)}"
    )


def describe_worse_metric(evidence: Evidence, comparison: Comparison) -> str:
    metric, difference = evidence.metric, comparison.difference
    scale, decimals, unit = (100, 1, " points") if METRICS[metric].is_percentage else (1, 4, "")
    value, low, high = (
        _format_preserving_sign(scale * x, decimals)
        for x in (difference.value, difference.low, difference.high)
    )
    return (
        f"the challenger scores worse on {difference.examples:,} test examples: "
        f"{_format_metric_comparison(evidence, comparison)} ({value}{unit}, 95% interval {low} to "
        f"{high})"
    )


def describe_vetoes(vetoes: Sequence[RecallVeto]) -> str:
    worst = vetoes[0]
    subject = "its recall" if len(vetoes) == 1 else f"its recall on {worst.name!r}"
    return (
        f"the challenger is worse at {format_names([veto.name for veto in vetoes])}: {subject} is "
        f"{format_estimate(worst.challenger_recall, 'accuracy')} against the champion's "
        f"{worst.champion_recall:.1%}, a significant drop"
    )


def describe_gain(
    evidence: Evidence, comparison: Comparison, gain: Estimate, on_newer: bool
) -> str:
    subset = "test examples newer than the champion" if on_newer else "test examples"
    new_class_clause = (
        f", and it adds {format_names(comparison.new_classes)}" if comparison.new_classes else ""
    )
    return (
        f"the challenger is better: {_format_metric_comparison(evidence, comparison)}, with a gain "
        f"in {_get_loss_name(evidence)} "
        f"of {_format_gain(gain)} on {gain.examples:,} {subset}{new_class_clause}"
    )


def describe_non_inferiority(evidence: Evidence) -> str:
    comparison = evidence.comparison
    assert comparison and comparison.gain
    return (
        "the challenger has more data and is not materially worse: "
        f"{_format_metric_comparison(evidence, comparison)}, with a gain in "
        f"{_get_loss_name(evidence)} of {_format_gain(comparison.gain)} on "
        f"{comparison.gain.examples:,} test examples"
    )


def describe_insufficient_gain(evidence: Evidence, comparison: Comparison) -> str:
    gain = comparison.gain
    if gain is None:
        explanation = "the test examples are too few or too correlated to show a gain"
    else:
        interpretation = "is negative" if gain.high < 0 else "is not significant"
        explanation = (
            f"its gain in {_get_loss_name(evidence)} on {gain.examples:,} test examples, "
            f"{_format_gain(gain)}, {interpretation}"
        )
    return (
        "the challenger is not significantly better: "
        f"{_format_metric_comparison(evidence, comparison)}, "
        f"but {explanation}"
    )


def _get_loss_name(evidence: Evidence) -> str:
    return METRICS[METRICS[evidence.metric].loss_metric].display_name


def _format_metric_comparison(evidence: Evidence, comparison: Comparison) -> str:
    metric = evidence.metric
    challenger, champion = (
        format_metric(s.value, metric) for s in (evidence.challenger, comparison.champion)
    )
    return f"{METRICS[metric].display_name} is {challenger} against the champion's {champion}"


def format_estimate(score: Estimate, metric: str) -> str:
    value, low, high = (format_metric(x, metric) for x in (score.value, score.low, score.high))
    return f"{value} (95% interval {low} to {high})"


def _format_gain(gain: Estimate) -> str:
    value, low, high = (_format_preserving_sign(x, 4) for x in (gain.value, gain.low, gain.high))
    return f"{value} (95% interval {low} to {high})"


def _format_preserving_sign(number: float, decimals: int) -> str:
    """Format `number`, adding up to three decimals if it would otherwise round to zero."""
    if 0 < abs(number) < 1e-7 or abs(number) > 100:  # a regression's unit is arbitrary
        return format_number(number)
    sufficient = (
        precision for precision in range(decimals, decimals + 4) if round(number, precision)
    )
    return f"{number:z.{next(sufficient, decimals)}f}"
