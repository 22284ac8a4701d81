from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from trainshed.datasets.io.time_columns import parse_if_times, select_time_column
from trainshed.datasets.io.times import convert_to_days, parse_times

MIDNIGHT = datetime(2024, 9, 23, tzinfo=UTC).timestamp()
AFTERNOON = MIDNIGHT + 14.5 * 3600
DATES = (
    "2024-09-23|2024/9/23|2024.09.23|20240923|23/09/2024|9/23/2024|23-09-2024|23/9/24|23.09.2024|"
    "23.09.24|23 Sep 2024|23-SEP-24|23Sep2024|23rd September 2024|Sept. 23, 2024|2024年9月23日|"
    "Monday, September 23rd, 2024|2024-09-23 00:00:00|9/23/2024 12:00:00 AM"
)
TIMES = (
    "2024-09-23T14:30|2024-09-23 14:30:00.000|2024-09-23T14:30:00Z|2024-09-23T20:00:00+05:30|"
    "2024-09-23 16:30 CEST|9/23/2024 10:30 AM EDT|2024-09-23 20:00 IST|2024-09-23 14:30 GMT|"
    "23/09/2024 09:30 -0500|2024-09-23 14:30:00 UTC|9/23/2024 2:30 PM|Sep 23, 2024 at 2:30 p.m.|"
    "Mon, 23 Sep 2024 14:30:00 GMT|Mon Sep 23 14:30:00 2024|20240923T143000Z|1727101800|"
    "1727101800000|2024-09-23 14:30:00.000000000"
)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [(cell, MIDNIGHT) for cell in DATES.split("|")]
    + [(cell, AFTERNOON) for cell in TIMES.split("|")]
    + [(cell, MIDNIGHT - 22 * 86_400) for cell in ("2024-09", "Sep 2024", "9/2024")]
    + [("14:30", 14.5 * 3600)],
)
@pytest.mark.parametrize("missing", ["", "N/A"])
def test_spellings_are_parsed(cell, expected, missing):
    parsed = parse_if_times("date", pa.array([cell, missing]), None)
    np.testing.assert_array_equal(parsed.seconds, [expected, np.nan])
    assert not parsed.invalid.any()


@pytest.mark.parametrize("cell", ["2023-02-29", "31/04/2024", "13/13/2024", "2024-01-01 25:00"])
def test_impossible_dates_are_invalid(cell):
    assert parse_times(pa.array([cell])).invalid.all()


@pytest.mark.parametrize(
    "cells", [["1.2.3", "2.10.1"], ["10-20", "30-39"], ["may", "jun"], ["5551234567"], ["A-2024"]]
)
def test_other_text_is_not_a_time(cells):
    assert parse_if_times("code", pa.array(cells), None) is None


@pytest.mark.parametrize(
    ("others", "default_order", "expected"),
    [
        (["13/02/2024"], None, "2024-02-01"),
        (["02/13/2024"], "day_first", "2024-01-02"),
        ([], "month_first", "2024-01-02"),
        ([], None, None),
        (["13/02/2024", "02/13/2024"], "day_first", None),
    ],
)
def test_date_order_follows_the_values(others, default_order, expected):
    parsed = parse_times(pa.array(["01/02/2024", *others]), default_order)
    assert parsed.ambiguous[0] == (expected is None)
    if expected:
        assert parsed.seconds[0] == np.datetime64(expected, "s").astype(int)


def test_the_last_second_of_a_day_stays_in_that_day():
    assert int(convert_to_days(np.array([MIDNIGHT - 1]))[0]) == MIDNIGHT // 86_400 - 1


@pytest.mark.parametrize(
    ("name", "is_sorted", "has_age", "is_selected"),
    [
        ("date", False, True, True),
        ("pickupTime", False, False, True),
        ("signup_date", True, False, True),
        ("signup_date", False, False, False),
        ("DateOfBirth", True, False, False),
        ("start_date", True, True, False),
    ],
)
def test_attributes_are_not_selected_as_the_time(name, is_sorted, has_age, is_selected):
    times = np.arange(200.0) if is_sorted else np.random.default_rng(0).permutation(200) * 1.0
    ages = [(200 - times) // 10] if has_age else []
    assert select_time_column({name: times}, ages) == (name if is_selected else None)
