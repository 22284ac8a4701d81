"""Recognise columns of dates, and select the one that holds each example's time."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.common.errors import InputError
from trainshed.datasets.io.times import (
    MISSING_TIME_PATTERN,
    SECONDS_PER_DAY,
    ParsedTimes,
    parse_times,
    split_name_words,
)
from trainshed.datasets.schema import DateOrder

SAMPLE_SIZE = 200
DATE_HINT_PATTERN = r"\d[-/.:年] ?\w|^\d{8}|\d{4}$|\d ?\pL{3}"
"""Matches every supported spelling, so that most other columns are rejected without parsing."""
MIN_DATE_FRACTION = 0.9
MIN_DISTINCT_TIMES = 3
MIN_ORDER_CORRELATION = 0.9
MAX_AGE_CORRELATION = -0.98
TIMESTAMP_WORDS = frozenset({"date", "datetime", "timestamp", "ts", "datum", "fecha"})
"""A numeric column with only these words in its name is a time, whatever its unit."""
TIME_WORDS = TIMESTAMP_WORDS | {"time", "day", "week", "month", "period", "at", "epoch", "utc"}
FIXED_ATTRIBUTE_PATTERN = re.compile(r"birth|^(born|dob|bday|naissance|nacimiento)$|^geburt|^expir")
ATTRIBUTE_PATTERN = re.compile(
    r"^(sign|join|hire|regist|enrol|member|subscri|found|buil[td]|install|manufactur|releas|renew"
    r"|updat|modif|cancel|clos|resol|customer|account|contract|licen)"
    r"|^(since|first|last|next|due|end|until)$"
)
"""Words for an event in the history of an example's subject, such as a sign-up."""


class ExampleTimes(NamedTuple):
    column: str
    values: np.ndarray
    """Unix time, or a numeric column's own unit; float64 (example_count,), NaN if missing."""


def parse_if_times(name: str, cells: pa.Array, date_order: DateOrder | None) -> ParsedTimes | None:
    """Parse string `cells` if at least `MIN_DATE_FRACTION` of those present are dates or times."""
    distinct = cells.unique()
    sample = distinct.take(np.arange(0, len(distinct), len(distinct) // SAMPLE_SIZE + 1))
    sample = sample.filter(
        pc.invert(pc.match_substring_regex(sample, MISSING_TIME_PATTERN, ignore_case=True))
    )
    if pc.match_substring_regex(sample, DATE_HINT_PATTERN).true_count * 2 <= len(sample):
        return None
    # Only the name distinguishes Unix times from telephone or account numbers.
    has_long_numbers = pc.match_substring_regex(sample, r"^\d{9,13}(\.\d+)?$").true_count
    if has_long_numbers and TIME_WORDS.isdisjoint(split_name_words(name)):
        return None
    if parse_times(sample).invalid.mean() > 0.5:
        return None
    parsed = parse_times(cells, date_order)
    date_count = np.count_nonzero(~np.isnan(parsed.seconds) | parsed.ambiguous)
    is_time = date_count >= MIN_DATE_FRACTION * (date_count + parsed.invalid.sum())
    return parsed if is_time else None


def check_times(
    parsed: ParsedTimes, name: str, cells: pa.Array, describe_row: Callable[[int], str], remedy: str
) -> None:
    """Raise `InputError` for the first invalid or ambiguous cell."""
    if (errors := parsed.invalid | parsed.ambiguous).any():
        row = int(errors.argmax())
        raise InputError(
            f"{describe_row(row)}: {parsed.describe_error(name, cells, row)}. {remedy}"
        )


def read_example_times(
    name: str, cells: pa.Array, date_order: DateOrder | None, describe_row: Callable[[int], str]
) -> ExampleTimes:
    """Parse the time column: dates, or numbers that increase with time, such as years."""
    if (parsed := parse_if_times(name, cells, date_order)) is None:
        is_number = pc.match_substring_regex(cells, r"^-?\d+(\.\d+)?([eE][+-]?\d+)?$")
        numbers = pc.if_else(is_number, cells, None).cast(pa.float64())
        parsed = parse_times(pc.if_else(is_number, "", cells), date_order)
        if is_number.true_count:
            invalid = parsed.invalid | ~np.isnan(parsed.seconds)
            parsed = parsed._replace(seconds=numbers.to_numpy(False), invalid=invalid)
    check_times(parsed, name, cells, describe_row, "Check `time_column`.")
    if len(np.unique(parsed.seconds[~np.isnan(parsed.seconds)])) < 2:
        raise InputError(
            f"The column {name!r} has fewer than two distinct times, so it cannot order the "
            "examples. Check `time_column`."
        )
    return ExampleTimes(name, parsed.seconds)


def has_timestamp_name(name: str) -> bool:
    return bool(words := split_name_words(name)) and words <= TIMESTAMP_WORDS


def select_time_column(
    candidates: Mapping[str, np.ndarray],
    numeric_columns: Collection[np.ndarray] = (),
    previous_name: str | None = None,
) -> str | None:
    """Return the candidate that says when each example was recorded, or None.

    `candidates` holds times in file order. The others are attributes of an example's subject, such
    as a date of birth: new data has the same distribution of those, not later ones.
    """
    ranks = {}
    for name, times in candidates.items():
        present = times[~np.isnan(times)]
        if len(present) < MIN_DATE_FRACTION * len(times):
            continue
        if len(np.unique(present)) < MIN_DISTINCT_TIMES:
            continue
        words = split_name_words(name)
        is_ordered = abs(_correlate_ranks(times, np.arange(len(times)))) >= MIN_ORDER_CORRELATION
        has_generic_name = words <= TIME_WORDS
        has_attribute_name = any(map(ATTRIBUTE_PATTERN.search, words))
        is_attribute = not has_generic_name and (
            any(map(FIXED_ATTRIBUTE_PATTERN.search, words))
            or (has_attribute_name and not is_ordered)
            # An age or tenure that the date determines shows that all rows describe one moment.
            or any(
                _correlate_ranks(times, numbers) <= MAX_AGE_CORRELATION
                for numbers in numeric_columns
            )
        )
        if name == previous_name or not is_attribute:
            ranks[name] = (
                name == previous_name,
                has_generic_name,
                not has_attribute_name,
                is_ordered,
            )
    return max(ranks, key=ranks.__getitem__, default=None)


def has_dates(seconds: np.ndarray) -> bool:
    """Return False for times of day without a date."""
    return bool((np.abs(seconds) > 2 * SECONDS_PER_DAY).any())


def _correlate_ranks(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation on a sample of the complete pairs; 0 if it is undefined."""
    pairs = np.stack([values[:: len(first) // 5_000 + 1] for values in (first, second)])
    pairs = pairs[:, ~np.isnan(pairs).any(0)]
    ranks = [
        np.searchsorted(ordered := np.sort(row), row) + np.searchsorted(ordered, row, "right")
        for row in pairs
    ]
    if pairs.shape[1] < 20 or not np.ptp(ranks, axis=1).all():
        return 0.0
    return float(np.asarray(np.corrcoef(ranks))[0, 1])
