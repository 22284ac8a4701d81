"""Scores with intervals, overall and by slice, and the test for a fall in a score."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise

import numpy as np
import scipy

from trainshed.evaluation.measurement import SliceScores
from trainshed.evaluation.paired import estimate_difference
from trainshed.problems.evidence import Estimate
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import get_problem_type
from trainshed.problems.scores import Scores

MAX_SLICES_PER_COLUMN = 50
MAX_UNBINNED_NUMBERS, BIN_COUNT = 20, 5
EMPTY_SLICE, OTHER_SLICE = "(empty)", "(other)"
FALL_SIGNIFICANCE_LEVEL = 0.01


def estimate_metric(predictions: Predictions, groups: np.ndarray, metric: str) -> Estimate | None:
    """Return the metric with its 95% interval, or None where it is undefined."""
    if not len(predictions):
        return None
    encoded = get_problem_type(metric).encode_predictions(predictions)
    if METRICS[metric].compute_value(encoded) is None:
        return None
    return METRICS[metric].estimate(encoded, groups)


def estimate_scores(
    predictions: Predictions, groups: np.ndarray, metric: str
) -> tuple[Scores, dict[str, Estimate]]:
    """Return the scores of `metric`'s problem type, and an interval for each defined metric."""
    problem_type = get_problem_type(metric)
    scores = problem_type.compute_scores(predictions)
    encoded = problem_type.encode_predictions(predictions)
    return scores, {
        name: METRICS[name].estimate(encoded, groups)
        for name, value in scores.metric_values.items()
        if value is not None
    }


def estimate_recalls(
    predictions: Predictions, scores: Scores, groups: np.ndarray, metric: str
) -> dict[str, Estimate]:
    problem_type = get_problem_type(metric)
    encoded = problem_type.encode_predictions(predictions)
    return {
        item.name: recall
        for item in scores.per_class
        if (recall := problem_type.estimate_recall(encoded, item.name, groups))
    }


def score_slices(
    predictions: Predictions,
    other: Predictions | None,
    groups: np.ndarray,
    metric: str,
    columns: Mapping[str, np.ndarray],
) -> Iterator[SliceScores]:
    """Score each slice of each of `columns`, which hold one string per example."""
    encode = get_problem_type(metric).encode_predictions
    for column, cells in columns.items():
        for value, rows in split_into_slices(cells).items():
            selected, difference = predictions.select_rows(rows), None
            scores, intervals = estimate_scores(selected, groups[rows], metric)
            if other is not None and metric in intervals:
                difference = estimate_difference(
                    encode(selected), encode(other.select_rows(rows)), groups[rows], METRICS[metric]
                )
            yield SliceScores(
                column=column,
                value=value,
                example_count=len(rows),
                scores=scores,
                intervals=intervals,
                difference=difference,
            )


def split_into_slices(cells: np.ndarray) -> dict[str, np.ndarray]:
    """Return row indices by slice name: a value, or a quintile of many numbers or dates."""
    values, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    is_filled = values != ""
    numbers = _parse_ordered_values(values, is_filled)[codes]
    if is_filled.sum() > MAX_UNBINNED_NUMBERS and np.isfinite(numbers).any():
        ordered = np.sort(numbers[np.isfinite(numbers)])
        edges = [*np.unique(ordered[len(ordered) * np.arange(BIN_COUNT) // BIN_COUNT]), np.inf]
        bins = [(numbers >= low) & (numbers < high) for low, high in pairwise(edges)]
        masks = {
            f"{cells[mask][numbers[mask].argmin()]} to {cells[mask][numbers[mask].argmax()]}": mask
            for mask in bins
        }
    else:
        frequent = np.argsort(-counts * is_filled, kind="stable")[:MAX_SLICES_PER_COLUMN]
        masks = {values[code]: codes == code for code in np.sort(frequent) if is_filled[code]}
    masks[EMPTY_SLICE] = masks.get(EMPTY_SLICE, False) | ~is_filled[codes]
    masks[OTHER_SLICE] = masks.get(OTHER_SLICE, False) | ~np.any(list(masks.values()), axis=0)
    return {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any()}


def _parse_ordered_values(values: np.ndarray, is_filled: np.ndarray) -> np.ndarray:
    """Return numbers or ISO dates as floats; NaN for an empty value, or for all if any is text."""
    numbers = np.full(len(values), np.nan)
    for dtype in ("float64", "datetime64[s]"):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # about time zones
            numbers[is_filled] = values[is_filled].astype(dtype).astype(float)
            break
    return numbers


def has_score_fallen(
    reported: Estimate, observed: Estimate, metric: str, tolerance: float, test_count: int = 1
) -> bool:
    """Test whether `observed` is worse than `reported`, on independent examples.

    The fall must exceed `tolerance` × the reported value, and be significant, one-sided, at
    `FALL_SIGNIFICANCE_LEVEL` / `test_count`. The intervals are combined as in Newcombe (1998).
    """
    better, worse = (
        (reported, observed) if METRICS[metric].higher_is_better else (observed, reported)
    )
    margin = math.hypot(better.value - better.low, worse.high - worse.value)
    z_ratio = scipy.special.ndtri(1 - FALL_SIGNIFICANCE_LEVEL / test_count) / 1.96
    return better.value - worse.value > max(z_ratio * margin, tolerance * abs(reported.value))
