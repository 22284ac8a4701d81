"""Identifiers, entities, leaks and stray labels."""

import numpy as np
import pytest

from tests.modalities.tabular.factories import get_splits_by_line, make_bird_rows
from trainshed.datasets.labels import SPLITS
from trainshed.modalities.tabular.ledger import FULL_SCHEMA_COUNT, RowLedger


def make_customer_rows(count=300, months=1, label_noise=0.0, id_name="customer_id"):
    random = np.random.default_rng(0)
    traits = random.normal(size=(count, 4)).round(3)
    scores = traits[:, 0] + traits[:, 1] + random.normal(0, 1.2, count)
    return [
        {id_name: f"C{index}"}
        | dict(zip("abcd", traits[index], strict=True))
        | {"spend": round(random.normal(100, 30), 2)}
        | {"kind": "yes" if scores[index] + random.normal(0, label_noise) > 0 else "no"}
        for _ in range(months)
        for index in range(count)
    ]


def list_findings(snapshot):
    return [(finding.kind, finding.subject) for finding in snapshot.summary.findings]


def get_splits_by_customer(snapshot, rows, id_name="customer_id"):
    splits = {}
    for line, split in get_splits_by_line(snapshot).items():
        splits.setdefault(rows[int(line.split(":")[1]) - 2][id_name], set()).add(split)
    return splits


@pytest.mark.parametrize(("label_noise", "id_name"), [(0, "customer_id"), (0.7, "patient")])
def test_entity_rows_share_a_split(create_snapshot, label_noise, id_name):
    rows = make_customer_rows(months=6, label_noise=label_noise, id_name=id_name)
    snapshot = create_snapshot(rows)
    assert list_findings(snapshot) == [("entity_column", id_name)]
    assert id_name not in [column.name for column in snapshot.columns]
    assert {len(s) for s in get_splits_by_customer(snapshot, rows, id_name).values()} == {1}


def test_informative_category_is_not_an_entity(create_snapshot):
    random = np.random.default_rng(0)
    effects = random.normal(size=80)
    rows = [
        {"city": f"town {city}", "x": x, "kind": int(effects[city] + x + random.normal() > 0)}
        for city, x in zip(random.integers(80, size=3000), random.normal(size=3000), strict=True)
    ]
    assert list_findings(create_snapshot(rows)) == []


def test_leaking_splits_are_reassigned_and_hidden_from_the_champion(create_snapshot):
    rows = make_customer_rows(months=8)
    before = create_snapshot(rows, keep=["customer_id"])
    after = create_snapshot(rows)
    assert len(after.get_examples("test").ids) > 0.1 * len(rows)
    assert {len(splits) for splits in get_splits_by_customer(after, rows).values()} == {1}
    assert not after.get_unseen_mask(before).any()


def test_row_without_id_keeps_its_split_after_one_cell_is_corrected(create_snapshot):
    rows = [{k: v for k, v in row.items() if k != "customer_id"} for row in make_customer_rows()]
    before = get_splits_by_line(create_snapshot(rows))
    for index in range(0, len(rows), 7):
        rows[index]["abcd"[index % 4]] += 1
    assert get_splits_by_line(create_snapshot(rows)) == before


@pytest.mark.parametrize("options", [{}, {"id_column": "customer_id"}])
def test_row_edited_in_place_keeps_its_split(create_snapshot, options):
    rows = make_customer_rows()
    before = create_snapshot(rows, **options)
    edited = [row | {"spend": 1.0 * n} if n % 10 == 0 else row for n, row in enumerate(rows)]
    assert get_splits_by_line(create_snapshot(edited, **options)) == get_splits_by_line(before)
    assert "customer_id" not in [column.name for column in before.columns]


@pytest.mark.parametrize("names", [["refund"], ["refund", "refund_fee"]])
def test_column_filled_after_the_outcome_blocks_promotion(create_snapshot, names):
    random = np.random.default_rng(1)
    rows = [
        row | dict.fromkeys(names, round(random.uniform(5, 90), 2) if is_filled else "")
        for row in make_customer_rows(2000)
        for is_filled in [random.random() < (0.85 if row["kind"] == "yes" else 0.02)]
    ]
    blocking = [f for f in create_snapshot(rows).summary.findings if f.blocks_promotion]
    assert [finding.subject for finding in blocking] == names
    assert "without it" in blocking[0].message


def test_few_distinct_rows_are_split_independently_and_stably(create_snapshot):
    random = np.random.default_rng(0)
    rows = [
        {"a": f"a{a}", "b": f"b{b}", "kind": int((a + b) % 2 != (random.random() < 0.1))}
        for a, b in random.integers(3, size=(1200, 2))
    ]
    before = create_snapshot(rows[:1000])
    assert all(len(set(before.get_rows(split).tolist())) == 9 for split in SPLITS)
    assert len(np.unique(before.get_examples("test").groups)) > 100
    after = create_snapshot(rows)
    assert after.get_unseen_mask(before).all()


def test_ledger_stays_bounded_when_a_column_changes_every_week(create_snapshot, monkeypatch):
    schema_counts, save = [], RowLedger.save

    def record_save(ledger, store):
        schema_counts.append(len(ledger.key_schemas))
        return save(ledger, store)

    monkeypatch.setattr(RowLedger, "save", record_save)
    table = np.random.default_rng(0).random((200, 20)).round(4)
    splits = [
        get_splits_by_line(
            create_snapshot(
                [
                    {f"week_{n}": row[n] for n in range(week, week + 8)} | {"kind": index % 2}
                    for index, row in enumerate(table)
                ]
            )
        )
        for week in range(12)
    ]
    assert max(schema_counts) == FULL_SCHEMA_COUNT
    assert splits[-1] == splits[0]


def test_stray_labels_are_corrected_unless_confirmed(create_snapshot):
    rows = make_bird_rows(400)
    for index, label in enumerate(["Gull"] * 4 + ["NA"] * 5):
        rows[index] |= {"kind": label}
    snapshot = create_snapshot(rows)
    assert snapshot.classes == ("auk", "gull")
    assert {("stray_label", "Gull"), ("stray_label", "NA")} < set(list_findings(snapshot))
    confirmed = create_snapshot(rows, "other", regroup={"NA": ["NA"]})
    assert set(confirmed.classes) == {"auk", "gull", "NA"}
    assert ("tiny_class", "NA") in list_findings(confirmed)
