"""Parse dates and times in their common spellings."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.datasets.schema import DateOrder

SECONDS_PER_DAY = 86_400
MISSING_TIME_PATTERN = r"^(|[-?.–—]+|#?n/?a|<na>|na[nt]|null|none|unknown|\\n|0000-00-00.*)$"
NORMALIZATION_RULES = (
    (r"[\pZ\s]+", " "),
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"(\d)(st|nd|rd|th)\b( of)?", r"\1"),
    (r"\bsept\b", "sep"),
    (r"^([a-z]+ \d+) (\d+:.*) (\d{4})$", r"\1 \3 \2"),  # asctime puts the year last
    (r"^(\d{8})t?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
)
DATE_TIME_PATTERN = (
    r"^(?P<date>.*?)(?:(?:^|t|,? (?:at )?)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?:(?P<meridiem>[ap])\.?m\.?)? ?"
    r"(?P<zone>z|utc|[a-z]{2,3}t|)? ?"
    r"(?:(?P<sign>[+-])(?P<offset_hour>\d\d?):?(?P<offset_minute>\d\d)?(?: utc)?)?)?$"
)
ZONE_OFFSET_HOURS = {
    **{"west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "sast": 2, "brt": -3},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"ist": 5.5, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "akst": -9, "akdt": -8, "hst": -10},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
UNIX_TIME_PATTERN = r"^(\d{9,10}(\.\d+)?|\d{12,13})$"
MIN_UNIX_MILLISECONDS = 1e11
_YEAR, _ANY_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
_DAY, _MONTH, _MONTH_NAME = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<month>[a-z]{3,9})"
UNAMBIGUOUS_DATE_PATTERNS = (
    rf"{_YEAR}[-/.年] ?(?P<month>\d\d?|[a-z]{{3,9}})[-/.月] ?{_DAY}[.日]?",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_DAY}[-/. ]*{_MONTH_NAME}[-/., ]*{_ANY_YEAR}",
    rf"{_MONTH_NAME}[-/. ]+{_DAY}[-/, ]+{_ANY_YEAR}",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}",  # no locale writes the month first with dots
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)(?P<day>)",
    r"(?P<month>\d\d?|[a-z]{3,9})[-/ ](?P<year>(?:19|20)\d\d)(?P<day>)",
)
ORDERED_DATE_PATTERNS: dict[DateOrder, str] = {
    "day_first": rf"{_DAY}[-/]{_MONTH}[-/]{_ANY_YEAR}",
    "month_first": rf"{_MONTH}[-/]{_DAY}[-/]{_ANY_YEAR}",
}
STRPTIME_FORMATS = ("%y-%m-%d", "%y-%b-%d", "%Y-%m-%d", "%Y-%b-%d")


class ParsedTimes(NamedTuple):
    seconds: np.ndarray
    """Unix time, float64 (row_count,); NaN for missing, invalid and ambiguous cells."""
    invalid: np.ndarray
    ambiguous: np.ndarray
    """Bool mask of cells such as 01/02/2024 for which no date order is known."""
    date_order: DateOrder | None

    def describe_error(self, column: str, cells: pa.Array, row: int) -> str:
        """Return the message for an invalid or ambiguous `row`, without a final period."""
        subject = f"{cells[row].as_py()[:60]!r} in the column {column!r}"
        if self.ambiguous[row]:
            return (
                f"{subject} may be day-first or month-first, and the other dates do not determine "
                "which. Write dates as YYYY-MM-DD, or train with `date_order: day_first` or "
                "`date_order: month_first`"
            )
        return f"{subject} is not a date or time"


def parse_times(cells: pa.Array, default_order: DateOrder | None = None) -> ParsedTimes:
    """Parse string `cells`. `default_order` applies unless they imply a date order.

    A UTC offset, or else that of a known zone's abbreviation, is subtracted.

    A time without a date is on 1970-01-01.
    """
    encoded = cells.dictionary_encode()
    codes = encoded.indices.to_numpy()
    *arrays, date_order = _parse_distinct_times(encoded.dictionary, default_order)
    seconds, invalid, ambiguous = (np.asarray(array)[codes] for array in arrays)
    return ParsedTimes(seconds, invalid, ambiguous, date_order)


def convert_to_days(seconds: np.ndarray) -> np.ndarray:
    """Return float32 days since 1970-01-01, never rounded up to the next day."""
    days = seconds / SECONDS_PER_DAY
    next_day = (np.floor(days) + 1).astype(np.float32)
    rounded = np.minimum(days.astype(np.float32), np.nextafter(next_day, np.float32(-np.inf)))
    return np.where(np.isnan(days), np.float32(np.nan), rounded)


def split_name_words(name: str) -> set[str]:
    """Return the lower-case words of a column name such as `orderDate` or `order_date`."""
    return set(re.findall(r"[^\W\d_]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))


def _parse_distinct_times(cells: pa.Array, default_order: DateOrder | None) -> ParsedTimes:
    for zone in (None, "UTC"):  # ISO 8601 without and with an offset
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(timestamp_type := pa.timestamp("us", zone))  # fail early
            timestamps = pc.if_else(pc.equal(cells, ""), None, cells).cast(timestamp_type)
            no_errors = np.zeros(len(cells), bool)
            return ParsedTimes(_to_float(timestamps) / 1e6, no_errors, no_errors, default_order)

    text = pc.utf8_lower(cells)
    for pattern, replacement in NORMALIZATION_RULES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(text, DATE_TIME_PATTERN)
    dates = parts.field("date").dictionary_encode()
    midnights, ambiguous, date_order = _parse_dates(dates.dictionary, default_order)
    codes = dates.indices.to_numpy()
    seconds, ambiguous = midnights[codes] + _compute_clock_seconds(parts), ambiguous[codes]

    is_unix_time = pc.match_substring_regex(text, UNIX_TIME_PATTERN)
    unix_times = _to_float(pc.if_else(is_unix_time, text, None).cast(pa.float64()))
    unix_times = np.where(unix_times >= MIN_UNIX_MILLISECONDS, unix_times / 1000, unix_times)
    seconds = np.where(np.isnan(unix_times), seconds, unix_times)
    missing = pc.match_substring_regex(text, MISSING_TIME_PATTERN).to_numpy(zero_copy_only=False)
    seconds[missing] = np.nan
    return ParsedTimes(seconds, np.isnan(seconds) & ~missing & ~ambiguous, ambiguous, date_order)


def _parse_dates(
    dates: pa.Array, default_order: DateOrder | None
) -> tuple[np.ndarray, np.ndarray, DateOrder | None]:
    """Return the Unix time of each date's midnight, the ambiguous mask and the date order."""
    by_order = {
        order: _parse_date_pattern(dates, pattern)
        for order, pattern in ORDERED_DATE_PATTERNS.items()
    }
    first, second = by_order.values()
    seconds = np.fmin(first, second)
    implied = [
        order
        for order, other in zip(by_order, (second, first), strict=True)
        if (np.isnan(other) & ~np.isnan(seconds)).any()
    ]
    date_order = implied[0] if len(implied) == 1 else default_order
    ambiguous = np.abs(first - second) > 0
    # A column with both orders contradicts `default_order` too.
    if date_order and len(implied) < 2:
        seconds[ambiguous], ambiguous = by_order[date_order][ambiguous], np.zeros_like(ambiguous)
    seconds[ambiguous] = np.nan
    for pattern in UNAMBIGUOUS_DATE_PATTERNS:
        seconds = np.where(np.isnan(seconds), _parse_date_pattern(dates, pattern), seconds)
    seconds[pc.equal(dates, "").to_numpy(zero_copy_only=False)] = 0
    return seconds, ambiguous, date_order


def _parse_date_pattern(dates: pa.Array, pattern: str) -> np.ndarray:
    parts = pc.extract_regex(dates, f"^{pattern}$")
    year, month, day = (pc.struct_field(parts, name) for name in ("year", "month", "day"))
    day = pc.if_else(pc.equal(day, ""), "1", day)
    text = pc.binary_join_element_wise(year, month, day, "-")
    parsed = pc.coalesce(
        *(pc.strptime(text, format, "s", error_is_null=True) for format in STRPTIME_FORMATS)
    )
    # strptime turns 30 February into a day in March.
    return _to_float(pc.if_else(pc.equal(pc.day(parsed), day.cast(pa.int64())), parsed, None))


def _compute_clock_seconds(parts: pa.StructArray) -> np.ndarray:
    """Return the seconds since midnight UTC; NaN where `DATE_TIME_PATTERN` did not match."""

    def read_number(name: str) -> np.ndarray:
        return _to_float(pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.float64()))

    def match_field(name: str, value: str) -> np.ndarray:
        return pc.equal(parts.field(name), value).to_numpy(zero_copy_only=False)

    hour = read_number("hour")
    hour = np.where(
        match_field("meridiem", ""), hour, hour % 12 + 12 * match_field("meridiem", "p")
    )
    offset = 60 * read_number("offset_hour") + read_number("offset_minute")
    zones = pc.index_in(parts.field("zone"), pa.array(list(ZONE_OFFSET_HOURS))).fill_null(-1)
    zone_offset = 60 * np.array([*ZONE_OFFSET_HOURS.values(), 0])[zones.to_numpy()]
    offset = np.select(
        [match_field("sign", "-"), match_field("sign", "+")], [-offset, offset], zone_offset
    )
    minutes = 60 * hour + read_number("minute") - offset
    return 60 * minutes + read_number("second")


def _to_float(values: pa.Array) -> np.ndarray:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    return values.to_numpy(zero_copy_only=False).astype(np.float64)
