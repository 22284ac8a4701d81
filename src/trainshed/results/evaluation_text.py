"""Plain-text formatting of evaluations and production scores."""

from collections.abc import Sequence
from typing import Any

from trainshed.common.text_table import align_columns
from trainshed.evaluation.measurement import Evaluation, MonitoringOutcome, ProductionScore
from trainshed.problems.evidence import Estimate
from trainshed.problems.metric_registry import METRICS, format_metric

MAX_LISTED_CLASSES = 30
INTERVAL_HEADING = "95% interval"


def format_evaluation(evaluation: Evaluation) -> list[str]:
    metric, comparison = evaluation.metric, evaluation.comparison
    tables = [
        [["metric", "score", INTERVAL_HEADING]]
        + [
            [METRICS[name].display_name, *format_cells(estimate, name)]
            for name, estimate in evaluation.intervals.items()
        ],
        build_class_table(evaluation),
        [["slice", "examples", METRICS[metric].display_name, INTERVAL_HEADING]]
        + [
            [
                f"{item.column} = {item.value}",
                f"{item.example_count:,}",
                *format_cells(item.intervals.get(metric), metric),
                *([format_difference(item.difference, metric)] if comparison else []),
            ]
            for item in evaluation.slices
        ],
    ]
    if comparison:
        tables[-1][0].append(f"minus version {comparison.version}")
    lines = [line for rows in tables if rows[1:] for line in ("", *align_columns(rows))]
    return [*lines, "", *describe_evaluation(evaluation)]


def describe_evaluation(evaluation: Evaluation) -> list[str]:
    """Return a sentence for the score, and one for the comparison if there is one."""
    metric, score = METRICS[evaluation.metric], evaluation.intervals.get(evaluation.metric)
    subject = f"Version {evaluation.version}" if evaluation.version else "The challenger"
    value = "{} ({})".format(*format_cells(score, metric.name)) if score else "undefined"
    sentences = [
        f"{subject}: {metric.display_name} {value} on {evaluation.example_count:,} examples of "
        f"{evaluation.source}."
    ]
    if reported := evaluation.reported:
        sentences[0] += f" Its test score is {metric.format_value(reported.value)}."
    if comparison := evaluation.comparison:
        difference = comparison.difference
        low, high = sorted(map(metric.get_signed_score, (difference.low, difference.high)))
        outcome = "better" if low > 0 else "worse" if high < 0 else "different"
        sentences.append(
            f"Version {comparison.version} scores {metric.format_value(comparison.champion.value)} "
            "on the same examples. The difference is "
            f"{format_difference(difference, metric.name)}: "
            f"{'not ' * (outcome == 'different')}significantly {outcome}."
        )
    return sentences


def format_monitoring_outcome(outcome: MonitoringOutcome) -> list[str]:
    summary = (
        f"{outcome.matched_count:,} of {outcome.label_count:,} labels matched earlier predictions; "
        f"{outcome.new_count:,} are new or changed."
    )
    table = align_columns(build_production_table(outcome.scores))
    return ["", *table, "", summary] if outcome.scores else [summary]


def build_evaluation_table(summaries: Sequence[dict[str, Any]]) -> list[list[str]]:
    """Return a header, and a row for each result of `list_evaluations`."""
    return [["evaluated", "version", "examples", "metric", "score", INTERVAL_HEADING, "source"]] + [
        [
            f"{item['started_at']:%Y-%m-%d %H:%M} UTC",
            str(item["version"] or ""),
            f"{item['example_count']:,}",
            METRICS[item["metric"]].display_name,
            *format_cells(item["score"], item["metric"]),
            item["source"] + " (audit)" * item["is_audit"],
        ]
        for item in summaries
    ]


def build_production_table(scores: Sequence[ProductionScore]) -> list[list[str]]:
    header = ["predicted", "version", "labelled", "metric", "true", INTERVAL_HEADING, "reported"]
    return [header] + [
        [
            f"{score.predicted_at:%Y-%m-%d %H:%M} UTC",
            str(score.version),
            f"{score.examples:,}",
            METRICS[score.metric].display_name,
            *format_cells(score, score.metric),
            format_metric(score.reported, score.metric),
        ]
        for score in scores
    ]


def format_cells(estimate: Estimate | None, metric: str) -> tuple[str, str]:
    """Return the value and the interval; both are empty for None."""
    if estimate is None:
        return "", ""
    value, low, high = map(
        METRICS[metric].format_value, (estimate.value, estimate.low, estimate.high)
    )
    return value, f"{low} to {high}"


def format_difference(difference: Estimate | None, metric: str) -> str:
    if difference is None:
        return ""
    return "{}{} ({})".format("+" * (difference.value > 0), *format_cells(difference, metric))


def build_class_table(evaluation: Evaluation) -> list[list[str]]:
    """List the classes with the lowest recall first."""
    recalls = evaluation.recall_intervals
    classes = [item for item in evaluation.scores.per_class if item.name in recalls]
    return [["class", "examples", "precision", "recall", INTERVAL_HEADING]] + [
        [
            item.name,
            f"{item.support:,}",
            f"{item.precision:.1%}",
            f"{item.recall:.1%}",
            f"{recalls[item.name].low:.1%} to {recalls[item.name].high:.1%}",
        ]
        for item in sorted(classes, key=lambda item: item.recall)[:MAX_LISTED_CLASSES]
    ]
