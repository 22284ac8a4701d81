"""Candidate comparison table and training curves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.registry import MODALITIES
from trainshed.problems.evidence import Estimate
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import get_problem_type
from trainshed.problems.scores import rank_by_metric
from trainshed.reporting.charts import Chart, Point
from trainshed.results.run_result import CandidateResult, EpochResult, RunResult

# Overfitting thresholds. Smaller increases and gaps occur in most normal runs.
_MIN_RELATIVE_LOSS_INCREASE = 0.15
_MIN_ABSOLUTE_LOSS_INCREASE = 0.03
_MAX_ACCURACY_GAP = 0.1


@dataclass(frozen=True)
class CandidateSummary:
    candidate: CandidateResult
    validation: Estimate
    test: Estimate
    curves: list[Chart]
    phases: dict[int, str | None]
    """Maps the last epoch of each phase to the name of the next phase."""
    overfitting: str | None


def summarise_candidates(
    result: RunResult, snapshot: Snapshot, predictions: Mapping[str, Mapping[str, Predictions]]
) -> list[CandidateSummary]:
    """Summarise the trained candidates, from best to worst validation score."""
    metric = str(result.metric)
    by_name = {candidate.name: candidate for candidate in result.candidates}
    scores = {
        candidate.name: candidate.validation
        for candidate in result.candidates
        if candidate.validation
    }

    def estimate_split(name: str, split: str) -> Estimate:
        encoded = get_problem_type(metric).encode_predictions(predictions[name][split])
        return METRICS[metric].estimate(encoded, snapshot.get_examples(split).groups)

    return [
        CandidateSummary(
            by_name[name],
            estimate_split(name, "validation"),
            estimate_split(name, "test"),
            build_training_curves(by_name[name].epochs),
            {a.epoch: b.phase for a, b in pairwise(by_name[name].epochs) if a.phase != b.phase},
            describe_overfitting(
                by_name[name].epochs,
                can_augment="augment" not in MODALITIES[snapshot.modality].unsupported_options
                and not by_name[name].settings.get("augment"),
            ),
        )
        for name in rank_by_metric(scores, metric)
    ]


def describe_overfitting(epochs: Sequence[EpochResult], *, can_augment: bool = True) -> str | None:
    """Return a warning if the last training phase overfits, otherwise None."""
    last_phase = [epoch for epoch in epochs if epoch.phase == epochs[-1].phase]
    loss, val_loss = (
        dict(_extract_series(last_phase, "loss")),
        dict(_extract_series(last_phase, "val_loss")),
    )
    if common_epochs := sorted(loss.keys() & val_loss.keys()):
        best_epoch, last_epoch = min(common_epochs, key=val_loss.__getitem__), common_epochs[-1]
        increase = val_loss[last_epoch] - val_loss[best_epoch]
        if (
            increase
            > max(_MIN_RELATIVE_LOSS_INCREASE * val_loss[best_epoch], _MIN_ABSOLUTE_LOSS_INCREASE)
            and loss[last_epoch] < loss[best_epoch]
        ):
            return (
                f"Overfits: validation loss rose from {val_loss[best_epoch]:.3f} at epoch "
                f"{best_epoch:.0f} to {val_loss[last_epoch]:.3f} while training loss kept falling. "
                f"Try fewer epochs{', augmentation' * can_augment} or more examples."
            )
    for epoch in reversed(last_phase):
        if epoch.accuracy is not None and epoch.val_accuracy is not None:
            if epoch.accuracy - epoch.val_accuracy <= _MAX_ACCURACY_GAP:
                return None
            return (
                f"Overfits: training accuracy is {epoch.accuracy:.1%} but validation accuracy is "
                f"{epoch.val_accuracy:.1%}. "
                f"Try {'augmentation' if can_augment else 'fewer epochs'} or more examples."
            )
    return None


def build_training_curves(epochs: Sequence[EpochResult]) -> list[Chart]:
    fields_by_title = {
        "Loss": {"train": "loss", "validation": "val_loss"},
        "Accuracy": {"train": "accuracy", "validation": "val_accuracy"},
        "Learning rate": {"plain": "learning_rate"},
    }
    charts = []
    for title, fields in fields_by_title.items():
        lines = {style: _extract_series(epochs, field) for style, field in fields.items()}
        if any(lines.values()):
            charts.append(Chart.from_epoch_series(title, lines, percent=title == "Accuracy"))
    return charts


def _extract_series(epochs: Sequence[EpochResult], field: str) -> list[Point]:
    points = ((epoch.epoch, getattr(epoch, field)) for epoch in epochs)
    return [(x, y) for x, y in points if y is not None and math.isfinite(y)]
