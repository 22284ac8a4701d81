"""Calendar features of a time column, built from Keras's built-in operations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainshed.datasets.schema import Column
from trainshed_jobs.runtime.backend import ops

LEAP_CYCLE = np.arange("1970-01-01", "1974-01-01", dtype="datetime64[D]")
"""The calendar repeats every four years from 1901 to 2099."""
CALENDAR_TABLES = {
    "weekday": (np.arange(7) + 3) % 7,  # 1970-01-01 was a Thursday
    "day_of_month": (LEAP_CYCLE - LEAP_CYCLE.astype("datetime64[M]")).astype(int),
    "day_of_year": (LEAP_CYCLE - LEAP_CYCLE.astype("datetime64[Y]")).astype(int),
}
MIN_SPAN_DAYS = {"weekday": 14, "day_of_month": 180, "day_of_year": 700}
"""With fewer repetitions of a cycle, its feature only identifies periods of the training data."""


def select_calendar_features(
    columns: Sequence[Column], rows: Mapping[str, np.ndarray]
) -> dict[str, list[str]]:
    """Map each time column to the features that can generalise. `rows` is keyed by split."""
    return {
        column.name: _select_features(rows["train"][column.name], rows["validation"][column.name])
        for column in columns
        if column.kind == "time"
    }


def _select_features(training_days: np.ndarray, validation_days: np.ndarray) -> list[str]:
    present = training_days[~np.isnan(training_days)]
    if not len(present):
        return ["time_of_day"]
    first, last = np.quantile(present, [0.01, 0.99])
    names = ["time_of_day", *(name for name, span in MIN_SPAN_DAYS.items() if last - first >= span)]
    # The date itself is useful only if held-out rows are within the training range.
    is_later = (validation_days >= last).sum() > (validation_days < last).sum()
    return names if is_later else [*names, "date"]


def compute_calendar_feature(days: Any, name: str) -> Any:
    """Map float32 days since 1970-01-01, shape (n,), to float32 (n,). NaN stays NaN."""
    if name == "date":
        return days
    if name == "time_of_day":
        return days - ops.floor(days)
    table, is_missing = CALENDAR_TABLES[name].astype(np.float32), ops.isnan(days)
    noon = ops.floor(ops.where(is_missing, 0.0, days)) + 0.5  # never on a rounding boundary
    indices = ops.clip(noon - ops.floor(noon / len(table)) * len(table), 0, len(table) - 0.5)
    return ops.where(is_missing, days, ops.take(table, ops.cast(indices, "int32"), axis=0))
