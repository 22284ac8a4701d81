"""Permutation importance of a table's columns."""

from typing import NamedTuple

import numpy as np

from trainshed.inference.labelling import PredictFunction
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.model_card import ModelCard
from trainshed.problems.problem_type import PROBLEM_TYPES

# Each column needs one prediction per row; these limits bound the time to a few seconds.
MAX_COLUMNS = 200
MAX_PREDICTIONS = 16_000
MAX_ROWS = 1000


class ColumnImportance(NamedTuple):
    column: str
    loss_increase: float
    """Increase in the first target's loss when the column is permuted."""


def compute_permutation_importances(
    snapshot: TableSnapshot, card: ModelCard, predict: PredictFunction
) -> list[ColumnImportance]:
    """Compute permutation importance on validation (Breiman, 2001), largest first."""
    if len(card.columns) > MAX_COLUMNS:
        return []
    rows, examples = snapshot.get_rows("validation"), snapshot.get_examples("validation")
    rng = np.random.default_rng(0)
    row_count = min(MAX_ROWS, MAX_PREDICTIONS // len(card.columns))
    indices = np.resize(rng.permutation(len(rows)), row_count)  # repeats rows of a small split
    copies = np.tile(rows[indices], (1 + len(card.columns), 1))
    for copy, field in zip(copies[1:], rows.dtype.names or (), strict=True):
        copy[field] = rng.permutation(copy[field])

    problem_type = PROBLEM_TYPES[card.problem_type]
    ids, truth = examples.ids[indices], examples.truths[0][indices]

    def compute_loss(outputs: np.ndarray) -> float:
        predictions = problem_type.build_predictions(
            snapshot.targets[0], card.targets[0], ids, truth, outputs
        )
        encoded = problem_type.encode_predictions(predictions)
        return float(METRICS[problem_type.loss_metric].linearise(encoded).value)

    outputs = card.split_by_target(predict(copies.ravel()))[0]
    baseline_loss, *permuted_losses = map(compute_loss, np.split(outputs, len(copies)))
    results = (
        ColumnImportance(column.name, loss - baseline_loss)
        for column, loss in zip(card.columns, permuted_losses, strict=True)
    )
    return sorted(results, key=lambda result: -result.loss_increase)
