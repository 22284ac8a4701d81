"""What a metric's decision weights cost in plain accuracy."""

from dataclasses import replace

from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.metric_registry import METRICS

MIN_ACCURACY_COST = 0.001


def describe_trade_off(predictions: IndexedPredictions, metric_name: str) -> str | None:
    """Compare the predictions with the most probable classes; None if accuracy is not lower."""
    most_probable = replace(predictions, predicted=predictions.probabilities.argmax(axis=1))
    cost = most_probable.is_correct.mean() - predictions.is_correct.mean()
    if metric_name == "accuracy" or cost < MIN_ACCURACY_COST:
        return None

    def format_scores(candidate: IndexedPredictions) -> str:
        return " and ".join(
            f"{metric.display_name} {metric.format_value(metric.linearise(candidate).value)}"
            for metric in (METRICS["accuracy"], METRICS["balanced_accuracy"])
        )

    return (
        f"For {METRICS[metric_name].display_name}, the winner favours rare classes: test "
        f"{format_scores(predictions)}. With `metric: accuracy` it would have "
        f"{format_scores(most_probable)}."
    )
