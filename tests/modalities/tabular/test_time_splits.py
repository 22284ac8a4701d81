from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.modalities.tabular.factories import (
    get_splits_by_value,
    make_bird_rows,
    write_table_file,
)
from trainshed.common.errors import InputError
from trainshed.datasets.labels import SPLITS
from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.inputs import build_row_batch, read_row_batches

START = datetime(2020, 1, 1, tzinfo=UTC)
START_DAY = 18_262


def make_dated_rows(count=400, name="date", format="%Y-%m-%d", rows_per_day=2):
    return [
        row | {name: (START + timedelta(index // rows_per_day)).strftime(format)}
        for index, row in enumerate(make_bird_rows(count))
    ]


def get_day_ranges(snapshot):
    days = [snapshot.get_rows(split)["date"] - START_DAY for split in SPLITS]
    return [(values.min(), values.max()) for values in days]


def get_finding_kinds(snapshot):
    return {finding.kind for finding in snapshot.summary.findings}


@pytest.mark.parametrize("format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d"])
def test_newest_rows_are_the_test_split(create_snapshot, format):
    snapshot = create_snapshot(make_dated_rows(format=format))
    assert get_day_ranges(snapshot) == [(0, 139), (140, 169), (170, 199)]
    assert get_finding_kinds(snapshot) == {"chronological_split"}


def test_parquet_timestamps_give_the_same_snapshot(create_snapshot):
    rows = make_dated_rows()
    typed = [row | {"date": datetime.fromisoformat(row["date"] + "T00:00Z")} for row in rows]
    assert create_snapshot({"a.parquet": typed}).id == create_snapshot(rows).id


def test_rows_age_towards_training(create_snapshot):
    first = create_snapshot(make_dated_rows())
    second = create_snapshot(make_dated_rows(480))
    assert get_day_ranges(second) == [(0, 167), (168, 203), (204, 239)]
    assert second.get_unseen_mask(first).all()
    # Without the newest rows, none of the others returns to a later split.
    shrunk = create_snapshot(make_dated_rows(440))
    assert get_day_ranges(shrunk)[2] == (204, 219)


def test_recorded_training_rows_are_withheld_until_they_age(create_snapshot):
    random = create_snapshot(make_dated_rows(), time_column="none", text_columns=["date"])
    chronological = create_snapshot(make_dated_rows())
    before, after = get_splits_by_value(random), get_splits_by_value(chronological)
    assert all(SPLITS.index(after[key]) <= SPLITS.index(before[key]) for key in after)
    train, validation, test = get_day_ranges(chronological)
    assert train[1] < validation[0] < validation[1] < test[0]
    assert "withheld_examples" in get_finding_kinds(chronological)
    assert not chronological.get_unseen_mask(random).any()
    assert not any(item.removed for item in chronological.count_class_changes(random).values())
    assert create_snapshot(make_dated_rows()[::-1]).id == chronological.id
    assert sum(create_snapshot(make_dated_rows(600)).summary.counts.values()) == 600


def test_attribute_dates_do_not_order_the_splits(create_snapshot):
    snapshot = create_snapshot(make_dated_rows(name="birth_date"))
    assert Column(name="birth_date", kind="time") in snapshot.columns
    assert snapshot.record.time_column is None
    assert get_finding_kinds(snapshot) == {"date_attribute"}


def test_given_test_split_wins(create_snapshot):
    rows = make_dated_rows()
    snapshot = create_snapshot({"train.csv": rows[50:], "test.csv": rows[:50]})
    assert get_day_ranges(snapshot)[2] == (0, 24)


@pytest.mark.parametrize(
    "options", [{"time_column": "week", "ignore": ["date"]}, {"ignore": ["date", "week"]}]
)
def test_numeric_and_ignored_columns_can_order_the_splits(create_snapshot, options):
    rows = [row | {"week": index // 10} for index, row in enumerate(make_dated_rows())]
    splits = get_splits_by_value(create_snapshot(rows, **options))
    assert [splits[float(np.float32(row["length"]))] == "test" for row in rows] == [False] * 340 + [
        True
    ] * 60


def test_groups_stay_whole(create_snapshot):
    rows = [
        row | {"nest": index % 40} for index, row in enumerate(make_dated_rows(rows_per_day=40))
    ]
    splits = get_splits_by_value(create_snapshot(rows, group="nest"))
    assert len({(row["nest"], splits[float(np.float32(row["length"]))]) for row in rows}) == 40
    assert list(splits.values()).count("test") == 60


def test_dependent_test_rows_are_grouped_in_blocks(create_snapshot):
    rows = make_dated_rows(2_000)
    assert len(set(create_snapshot(rows).get_examples("test").groups)) == 300
    for index, row in enumerate(rows):
        row["kind"] = ("auk", "gull")[index // 70 % 2]
    assert len(set(create_snapshot(rows).get_examples("test").groups)) == 20


def test_late_class_gets_training_examples(create_snapshot):
    rows = make_dated_rows()
    for row in rows[-80::2]:
        row["kind"] = "tern"
    snapshot = create_snapshot(rows)
    assert snapshot.summary.class_counts["tern"] == {"train": 10, "validation": 0, "test": 30}
    assert "late_class" in get_finding_kinds(snapshot)


def test_ambiguous_dates_need_date_order(create_snapshot):
    rows = [
        row | {"date": f"01/{index % 12 + 1}/2024"} for index, row in enumerate(make_bird_rows())
    ]
    with pytest.raises(InputError, match=r"line 3: '01/2/2024' .* `date_order: day_first`"):
        create_snapshot(rows)
    days = create_snapshot(rows, date_order="day_first").get_rows("test")["date"]
    assert days.max() == np.datetime64("2024-12-01").astype(int)


def test_prediction_uses_the_training_date_order(create_snapshot, tmp_path):
    columns = create_snapshot(make_dated_rows(format="%d/%m/%Y")).columns
    rows = [make_bird_rows(1)[0] | {"date": cell} for cell in ("03/01/2020", "", "soon")]
    [from_file] = read_row_batches(str(write_table_file(tmp_path / "new.csv", rows)), columns)
    for batch in (from_file, build_row_batch(rows, columns)):
        np.testing.assert_array_equal(batch.rows["date"], [START_DAY + 2, np.nan, np.nan])
        assert batch.errors == [None, None, "'soon' in the column 'date' is not a date or time"]
