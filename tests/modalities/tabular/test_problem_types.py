"""Snapshots of tables whose targets are numbers or sets of labels."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.modalities.tabular.factories import make_bird_rows
from trainshed.common.errors import InputError


def make_rows(get_label, count=400):
    rng = np.random.default_rng(0)
    return [
        row | {"kind": get_label(index, row, rng)}
        for index, row in enumerate(make_bird_rows(count))
    ]


def list_findings(snapshot, kind):
    return [finding.subject for finding in snapshot.summary.findings if finding.kind == kind]


@pytest.mark.parametrize(
    ("get_label", "problem_type"),
    [
        (lambda index, row, rng: round(rng.normal(), 1), "regression"),
        (lambda index, row, rng: round(rng.normal(20, 6)), "regression"),
        (lambda index, row, rng: f"{index % 30},5", "regression"),
        (lambda index, row, rng: "glass|wet" if index == 7 else "ab"[index % 2], "multilabel"),
        (lambda index, row, rng: ["rust", "scab", "rust scab"][index % 3], "multilabel"),
        (lambda index, row, rng: ["a;b", "b;c"][index % 2], "multilabel"),
    ],
)
def test_suspect_labels_stop_until_the_key_is_set(create_snapshot, get_label, problem_type):
    rows = make_rows(get_label)
    with pytest.raises(InputError, match=f"Set `problem_type: {problem_type}`"):
        create_snapshot(rows)
    assert create_snapshot(rows, problem_type=problem_type).targets[0].outputs
    assert not create_snapshot(rows, "classes", problem_type="classification").targets[0].outputs


@pytest.mark.parametrize(
    "labels",
    [range(40), range(3, 10), [0.5, 1, 1.5], ["Salem, OR", "Bend, OR"], ["red wine", "red"]],
)
def test_classes_need_no_key(create_snapshot, labels):
    snapshot = create_snapshot(make_rows(lambda index, *_: labels[index % len(labels)]))
    assert len(snapshot.classes) == len(labels)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,200.50", "12%", "?", "(3)"], {1200.5, 0.12, -3}),
        (["3,5", "1.200", "16777217"], {3.5, 1200, 16777217}),
        (["1,200", "950"], {1200, 950}),  # the features have decimal points
    ],
)
def test_values_are_read_in_the_format_of_the_file(create_snapshot, cells, expected):
    rows = make_rows(lambda index, *_: cells[index % len(cells)])
    snapshot = create_snapshot(rows, problem_type="regression")
    assert set(snapshot.get_examples("train").truths[0][:, 0]) == expected


def test_an_ambiguous_value_needs_the_decimal_key(create_snapshot):
    text = "size;kind\n" + "".join(f"{index};{index % 9 + 1}.250\n" for index in range(100))
    with pytest.raises(InputError, match=r"line 2: '1\.250' .* Set `decimal`"):
        create_snapshot(text, problem_type="regression")
    snapshot = create_snapshot(text, problem_type="regression", decimal=",")
    assert snapshot.get_examples("train").truths[0].min() == 1250


def test_growth_and_edits_keep_splits_and_count_exact_values(create_snapshot):
    rows = make_rows(lambda index, row, rng: rng.normal() + index / 100)
    first = create_snapshot(rows[:200], problem_type="regression")
    rows[0]["kind"] += 1e-6
    second = create_snapshot(rows, problem_type="regression")

    assert first.classes != second.classes
    changes = second.summary.changes
    assert (changes.added, changes.relabelled, changes.moved) == (200, 1, 0)
    values = np.concatenate(
        [second.get_examples(split).truths[0] for split in second.summary.counts]
    )
    assert sorted(values[:, 0]) == sorted(row["kind"] for row in rows)


def test_a_trend_does_not_move_late_values_into_training(create_snapshot):
    rows = make_rows(lambda index, *_: index + 0.5)
    rows = [row | {"day": date(2024, 1, 1) + timedelta(index)} for index, row in enumerate(rows)]
    snapshot = create_snapshot(rows, problem_type="regression", time_column="day")
    train, validation, test = (
        snapshot.get_examples(split).truths[0] for split in snapshot.summary.counts
    )
    assert train.max() < validation.min() < validation.max() < test.min()


def test_a_column_derived_from_the_value_is_a_leak(create_snapshot):
    rows = make_rows(lambda index, row, rng: row["length"] + rng.normal(0, 6))
    assert not list_findings(create_snapshot(rows, problem_type="regression"), "leaking_column")
    rows = [row | {"tax": 0.2 * row["kind"]} for row in rows]
    assert list_findings(create_snapshot(rows, problem_type="regression"), "leaking_column") == [
        "tax"
    ]


def test_entities_with_similar_values_share_a_split(create_snapshot):
    levels = np.random.default_rng(1).normal(size=80)
    rows = make_rows(lambda index, row, rng: levels[index % 80] + rng.normal(0, 0.02))
    rows = [row | {"customer": f"c{index % 80}"} for index, row in enumerate(rows)]
    assert list_findings(create_snapshot(rows, problem_type="regression"), "entity_column") == [
        "customer"
    ]


def test_a_parquet_column_of_lists_holds_label_sets(create_snapshot, tmp_path):
    cells = [["a b", "c"], ["c"], [], None]
    rows = make_rows(lambda index, *_: cells[index % 4])
    pq.write_table(pa.Table.from_pylist(rows), file := tmp_path / "lists.parquet")
    with pytest.raises(InputError, match="Set `problem_type: multilabel`"):
        create_snapshot(data=str(file))
    snapshot = create_snapshot(data=str(file), problem_type="multilabel")
    assert snapshot.targets[0].outputs == ("a b", "c")
    assert sum(snapshot.summary.counts.values()) == 300


def test_a_column_that_gives_away_one_label_is_a_leak(create_snapshot):
    rows = make_rows(
        lambda index, row, rng: "|".join(name for name in "abcde" if rng.random() < 0.4)
    )
    rows = [row | {"has_c": int("c" in row["kind"])} for row in rows]
    snapshot = create_snapshot(rows, problem_type="multilabel")
    assert list_findings(snapshot, "leaking_column") == ["has_c"]
    assert list_findings(snapshot, "empty_label_sets") == ["kind"]
    assert sum(snapshot.summary.counts.values()) == len(rows)


@pytest.mark.parametrize("label", ["is_*", ["is_big", "is_old"], "is_big, is_old"])
def test_labels_may_have_a_column_each(create_snapshot, label):
    rows = [
        row | {"is_big": index % 2, "is_old": index % 3 == 0}
        for index, row in enumerate(make_bird_rows())
    ]
    rows[0]["is_big"] = "NA"
    snapshot = create_snapshot(rows, problem_type="multilabel", label=label)

    counts = {name: sum(item.values()) for name, item in snapshot.summary.class_counts.items()}
    assert counts == {"is_big": 60, "is_old": 39}
    assert sum(snapshot.summary.counts.values()) == 119
    assert not {column.name for column in snapshot.columns} & set(counts)

    rows[3]["is_big"] = 2
    with pytest.raises(InputError, match="line 5 has '2' in the label column 'is_big'"):
        create_snapshot(rows, problem_type="multilabel", label=label)
