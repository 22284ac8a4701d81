"""Read labels as numbers, and stratify them by quantile."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.targets import TargetSettings
from trainshed.datasets.labels import MISSING_TOKENS, UNASSIGNED, Target
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.datasets.targets import EncodedTarget
from trainshed.problems.regression.metric import format_number

OUTPUT_NAME = "value"
NUMBER_PATTERN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
FORMATTING_PATTERN = re.compile(r"[\s'$£€¥%]|[,.](?=[0-9]{3}[,.])")
"""Symbols, and thousands separators before another separator."""
MAX_MAGNITUDE = 1e18
"""Its square must fit in float32, in which models compute."""
MAX_STRATUM_COUNT, MIN_STRATUM_SIZE = 8, 20

MIN_NUMERIC_FRACTION = 0.9
MAX_INTEGER_CLASSES, MAX_FRACTIONAL_CLASSES = 20, 10
MAX_CLASS_INDEX_IMBALANCE = 2
CLASS_COLUMN_PATTERN = re.compile(r"class|categor", re.IGNORECASE)


def encode_target(
    target_settings: TargetSettings, values: Sequence[str], value_indices: np.ndarray
) -> EncodedTarget:
    if target_settings.regroup:
        raise InputError("`regroup` does not apply to regression. Remove it, or `problem_type`.")
    numbers = _parse_plain_numbers(values)
    if invalid := {
        value: None
        for value, is_valid in zip(values, (np.abs(numbers) <= MAX_MAGNITUDE).tolist(), strict=True)
        if not is_valid and value and value not in MISSING_TOKENS
    }:
        raise InputError(
            f"`problem_type` is regression, but {target_settings.column or target_settings.name!r} "
            f"has labels that are not numbers within ±{MAX_MAGNITUDE:g}: "
            f"{format_truncated_list([*map(repr, invalid)])}. Correct them, or empty their cells."
        )
    truth = numbers[value_indices, None]
    is_labelled = ~np.isnan(truth[:, 0])
    strata = np.full(len(truth), UNASSIGNED, np.int32)
    strata[is_labelled] = get_strata(truth[is_labelled])
    names = [_name_range(truth[strata == index]) for index in range(strata.max(initial=-1) + 1)]
    return EncodedTarget(
        Target(str(target_settings.name), tuple(names), (OUTPUT_NAME,)), strata, truth
    )


def _parse_plain_numbers(texts: Iterable[str]) -> np.ndarray:
    """Return float64, with NaN for text that is not a number."""
    return np.array([float(text) if NUMBER_PATTERN.fullmatch(text) else np.nan for text in texts])


def recognise_labels(column: str, values: Sequence[str], counts: np.ndarray) -> str | None:
    numbers = _parse_plain_numbers(
        FORMATTING_PATTERN.sub("", value).replace(",", ".") for value in values
    )
    is_number = ~np.isnan(numbers)
    if counts[is_number].sum() < MIN_NUMERIC_FRACTION * counts.sum():
        return None
    numbers, counts = numbers[is_number], counts[is_number]
    is_integer = bool((numbers == numbers.round()).all())
    if len(numbers) <= (MAX_INTEGER_CLASSES if is_integer else MAX_FRACTIONAL_CLASSES):
        return None
    is_numbering = is_integer and numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1
    is_balanced = counts.max() <= MAX_CLASS_INDEX_IMBALANCE * counts.min()
    if is_numbering and (is_balanced or CLASS_COLUMN_PATTERN.search(column)):
        return None
    return f"has {len(numbers):,} different numbers, so it looks like a measurement"


def compute_standardisation(train_labels: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation of (n, 1) values, ignoring NaN."""
    return float(np.nanmean(train_labels)), float(np.nanstd(train_labels)) or 1.0


def get_strata(truth: np.ndarray) -> np.ndarray:
    """Map numbers (n, 1) to consecutive quantile bins, int (n,): at least two, unless all equal."""
    numbers = truth[:, 0]
    if not len(numbers):
        return np.zeros(0, int)
    bin_count = min(MAX_STRATUM_COUNT, max(2, len(numbers) // MIN_STRATUM_SIZE))
    edges = np.quantile(numbers, np.arange(1, bin_count) / bin_count, method="lower")
    # An edge at the maximum would leave its bin empty.
    edges = edges.clip(max=numbers[numbers < numbers.max()].max(initial=-np.inf))
    return np.unique(np.searchsorted(edges, numbers), return_inverse=True)[1]


def _name_range(numbers: np.ndarray) -> str:
    """Name a stratum by its bounds, in full if rounding could give two strata one name."""
    low, high = float(numbers.min()), float(numbers.max())
    if format_number(low) != format_number(high):
        return f"{format_number(low)} to {format_number(high)}"
    return f"{low:.15g}" if low == high else f"{low:.15g} to {high:.15g}"
