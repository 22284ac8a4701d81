from itertools import combinations

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from tests.modalities.tabular.factories import (
    drop_columns,
    get_findings_text,
    get_splits_by_line,
    get_splits_by_value,
    make_bird_rows,
    write_table_file,
)
from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.datasets.splits import stratification
from trainshed.modalities.retention import get_referenced_keys
from trainshed.modalities.snapshotting import open_snapshot, take_snapshot
from trainshed.modalities.tabular.identifiers import OCCURRENCE_KEY
from trainshed.modalities.tabular.ledger import RowLedger
from trainshed.storage import open_store

ROWS = make_bird_rows(200)


def test_splits_are_stratified_by_class(create_snapshot):
    for counts in create_snapshot(ROWS).summary.class_counts.values():
        total = sum(counts.values())
        assert all(abs(counts[split] - 0.15 * total) <= 1 for split in ("validation", "test"))


def test_splits_are_stable_when_rows_are_added_removed_or_reordered(create_snapshot):
    first = create_snapshot(ROWS)
    shrunk = create_snapshot(
        {"a.csv": [*make_bird_rows(50, 200), *ROWS[:120:-1]], "b.parquet": ROWS[20:121]}
    )
    changes = shrunk.summary.changes
    assert (changes.added, changes.removed, changes.relabelled, changes.moved) == (50, 20, 0, 0)
    restored = create_snapshot([*make_bird_rows(300, 200), *ROWS])
    assert (
        get_splits_by_value(first).items() | get_splits_by_value(shrunk).items()
        < get_splits_by_value(restored).items()
    )
    assert restored.get_unseen_mask(first).all()


def test_duplicate_rows_share_a_split_regardless_of_label(create_snapshot):
    rows = [*ROWS, *ROWS[:50], *(row | {"kind": "tern"} for row in ROWS[30:90])]
    snapshot = create_snapshot(rows)
    assert len(get_splits_by_value(snapshot)) == 200
    assert len(set(np.concatenate([snapshot.get_examples(split).ids for split in SPLITS]))) == 310
    test = snapshot.get_examples("test")
    assert len(set(test.groups)) == len(set(snapshot.get_rows("test")["length"])) < len(test)
    assert create_snapshot(rows[::-1], "reversed").id == snapshot.id
    assert create_snapshot([*rows, *make_bird_rows(1, 200)]).summary.changes.relabelled == 0


TABLE_EDITS = {
    "added": ([row | {"ring": n % 7} for n, row in enumerate(ROWS)], {}),
    "dropped": (drop_columns(ROWS, "wing", "coast"), {}),
    "ignored": (ROWS, {"ignore": ["wing", "mass"]}),
    "renamed": ([row | {"span": row["wing"]} for row in ROWS], {"ignore": ["wing"]}),
    "made text": (ROWS, {"text_columns": ["mass"]}),
    "other units": ([row | {"mass": row["mass"] / 1000, "wing": -row["wing"]} for row in ROWS], {}),
    "relabelled": ([row | {"kind": "abc"[n % 3]} for n, row in enumerate(ROWS)], {}),
    "regrouped": (ROWS, {"regroup": {"diver": ["auk"]}}),
    "other label": (ROWS, {"label": "coast"}),
}


@pytest.mark.parametrize(("rows", "keys"), TABLE_EDITS.values(), ids=TABLE_EDITS)
def test_column_or_label_change_preserves_splits(create_snapshot, rows, keys):
    before = create_snapshot(ROWS)
    after = create_snapshot(rows, **keys)
    assert after.id != before.id
    assert get_splits_by_value(after) == get_splits_by_value(before)
    assert after.get_unseen_mask(before).all()
    assert not any(change.removed for change in after.count_class_changes(before).values())


def test_rows_are_matched_when_columns_change_in_every_export(create_snapshot, store):
    def export_rows(week):
        return [
            row | {"age": n % 40 + week, "days": n % 90 + 7 * week, "exported": f"week {week}"}
            for n, row in enumerate(make_bird_rows(200 + 30 * week))
        ][10 * week :]

    weeks = [create_snapshot(export_rows(week)) for week in range(6)]
    for before, after in combinations(weeks, 2):
        old, new = get_splits_by_value(before), get_splits_by_value(after)
        assert all(old[length] == new[length] for length in old.keys() & new.keys())
        assert after.get_unseen_mask(before).all()
    assert (weeks[-1].summary.changes.added, weeks[-1].summary.changes.removed) == (30, 10)
    dataset_store = DatasetStore(store, "test")
    [schema] = RowLedger.load(dataset_store, LedgerEntry.load_latest(dataset_store)).key_schemas
    assert len(schema.splits) < 4 * len(export_rows(5))
    given = create_snapshot({"train.csv": export_rows(6)[:150], "test.csv": export_rows(6)[150:]})
    fitted_lengths = {
        length for length, split in get_splits_by_value(weeks[-1]).items() if split != "test"
    }
    expected_unseen = [
        length not in fitted_lengths for length in given.get_rows("test")["length"].tolist()
    ]
    assert given.get_unseen_mask(weeks[-1]).tolist() == expected_unseen


def test_new_duplicates_leave_test_split_and_never_enter_it(create_snapshot):
    rows = [*ROWS, *(row | {"wing": 1.5} for row in ROWS[:60])]
    before, after = create_snapshot(rows), create_snapshot(rows, ignore=["wing"])
    assert len(get_splits_by_value(after)) == 200
    old, new = get_splits_by_line(before), get_splits_by_line(after)
    assert all(SPLITS.index(new[line]) <= SPLITS.index(old[line]) for line in old)
    assert after.summary.changes.moved == sum(new[line] != old[line] for line in old) > 0


def test_retired_columns_are_stored_and_never_used_columns_are_not(create_snapshot, store):
    rows = [row | {"owner": f"secret-{n % 9}"} for n, row in enumerate(ROWS)]
    before = create_snapshot(rows, ignore=["owner"])
    after = create_snapshot(rows, ignore=["owner", "wing"], text_columns=["mass"])
    assert "wing" not in after.get_rows("test").dtype.names
    assert {*after.get_rows("test", before.columns).tolist()} == {*before.get_rows("test").tolist()}
    assert not any(b"secret" in store.read(entry.key) for entry in store.list())
    with pytest.raises(InputError, match="needs the column 'wing'"):
        create_snapshot(drop_columns(rows, "wing", "owner")).get_rows("test", before.columns)


def test_group_keeps_its_split_when_its_rows_change(create_snapshot):
    def make_visits(start):
        return [row | {"nest": f"n{n % 40}"} for n, row in enumerate(make_bird_rows(200, start))]

    before, after = (
        create_snapshot(make_visits(0), group="nest"),
        create_snapshot(make_visits(200), group="nest"),
    )
    assert "nest" not in before.get_rows("train").dtype.names
    lines = get_splits_by_line(before)
    assert all(lines[f"birds.csv:{n + 2}"] == lines[f"birds.csv:{n % 40 + 2}"] for n in range(200))
    assert get_splits_by_line(after) == lines
    assert len(set(after.get_examples("test").groups)) == len(after.get_examples("test")) / 5


def test_given_splits_override_ledger_and_unseen_mask_excludes_training_rows(create_snapshot):
    before = create_snapshot(ROWS)
    after = create_snapshot({"train.csv": ROWS[:152], "test.csv": ROWS[150:]})
    assert {name.split(":")[0] for name in after.get_examples("test").inputs} == {"test.csv"}
    assert [str(skipped) for skipped in after.summary.skipped] == [
        f"train.csv:{152 + n}: a duplicate of or in the same group as test.csv:{2 + n}, which is "
        "in the test split"
        for n in range(2)
    ]
    expected_unseen = [
        get_splits_by_value(before)[length] == "test"
        for length in after.get_rows("test")["length"].tolist()
    ]
    assert after.get_unseen_mask(before).tolist() == expected_unseen
    assert 0 < sum(expected_unseen) < 50


def test_directory_names_define_splits(create_snapshot, tmp_path):
    write_table_file(tmp_path / "train/a.csv", ROWS[:150])
    write_table_file(tmp_path / "test/b.csv", ROWS[150:])
    write_table_file(tmp_path / "test/c.xlsx", "")
    snapshot = create_snapshot(data=[str(tmp_path / "train"), str(tmp_path / "test")])
    assert set(snapshot.get_examples("test").inputs) == {f"b.csv:{n}" for n in range(2, 52)}
    assert "Ignored files (not .csv, .tsv or .parquet): c.xlsx." in get_findings_text(snapshot)


def test_split_column_defines_splits(create_snapshot):
    rows = [row | {"Set": ("train", "Test")[n >= 150]} for n, row in enumerate(ROWS)]
    snapshot = create_snapshot(rows)
    assert set(snapshot.get_examples("test").inputs) == {f"birds.csv:{n}" for n in range(152, 202)}
    assert len(snapshot.columns) == 4
    seasons = create_snapshot([row | {"set": "spring"} for row in ROWS], "other")
    assert Column(name="set", kind="text") in seasons.columns


def test_id_and_leaking_columns_are_reported_and_ignoring_them_preserves_splits(create_snapshot):
    rows = [
        row | {"n": n, "tag": f"{n * 7919 % 1000:x}z", "code": row["kind"][0], "beak": beak}
        for n, row in enumerate([*ROWS, *ROWS[:40]])
        for beak in [row["wing"] + 10 * (row["kind"] == "auk")]
    ]
    before = create_snapshot(rows)
    assert [(finding.kind, finding.subject) for finding in before.summary.findings] == [
        ("leaking_column", "beak"),
        ("leaking_column", "code"),
        ("identifier_column", "n"),
        ("identifier_column", "tag"),
    ]
    assert len(get_splits_by_value(before)) == 200
    after = create_snapshot(rows, ignore=["n", "tag", "code", "beak"])
    assert get_splits_by_value(after) == get_splits_by_value(before)
    assert "ignore" not in get_findings_text(after)


def test_splits_stay_stratified_with_many_duplicates(create_snapshot, monkeypatch):
    monkeypatch.setattr(stratification, "MAX_GREEDY_UNITS", 10)
    rows = make_bird_rows(600)
    rare = [row | {"kind": "tern"} for row in make_bird_rows(3, 600)]
    snapshot = create_snapshot([*rows, *rows[:500], *rows[:100], *rare, *rare])
    assert len(get_splits_by_value(snapshot)) == len({row["length"] for row in [*rows, *rare]})
    counts = snapshot.summary.class_counts
    assert set(counts.pop("tern").values()) == {2}
    for split_counts in counts.values():
        assert split_counts["test"] / sum(split_counts.values()) == pytest.approx(0.15, abs=0.01)


def test_unchanged_table_is_not_reread_and_garbage_collection_keeps_live_keys(
    create_snapshot, store, monkeypatch
):
    first, second = create_snapshot(ROWS), create_snapshot([*ROWS, *make_bird_rows(10, 200)])
    needed = get_referenced_keys(store, "test", [])
    for entry in list(store.list()):
        if entry.key not in needed:
            store.delete(entry.key)
    assert not store.exists(first.index_key)
    assert get_splits_by_value(open_snapshot(store, "test", second.id)) == get_splits_by_value(
        second
    )
    assert get_splits_by_value(create_snapshot(ROWS)) == get_splits_by_value(first)
    monkeypatch.setattr("trainshed.modalities.tabular.parsing.files.TableFile.get_local_path", None)
    assert create_snapshot(data=first.source).id == first.id


ROW_POOL = [
    {"a": n % 23, "b": n % 7, "c": f"c{n % 11}", "d": n % 150 / 4, "kind": "xy"[n // 3 % 2]}
    for n in range(400)
]
WEEK_STRATEGY = st.tuples(
    st.integers(0, 200), st.integers(100, 200), st.sets(st.sampled_from("abcd"), max_size=2)
)


@settings(max_examples=30, derandomize=True, deadline=None, phases=[Phase.explicit, Phase.generate])
@example([(73, 100, {"a"}), (0, 163, {"a"}), (63, 102, set())])
@given(st.lists(WEEK_STRATEGY, min_size=2, max_size=4))
def test_test_split_never_contains_earlier_training_rows(tmp_path_factory, weeks):
    directory, earlier = tmp_path_factory.mktemp("history"), []
    store = open_store(str(directory / "store"))
    for start, count, ignored in weeks:
        data = str(write_table_file(directory / "rows.csv", ROW_POOL[start : start + count]))
        try:
            snapshot = take_snapshot(
                store, "p", DataSettings(data=data, label="kind", ignore=ignored)
            )
        except InputError as error:
            assert "leaves nothing for the" in str(error)
            continue
        earlier.append(snapshot)
        for older in earlier:
            has_few_combinations = OCCURRENCE_KEY in older.values.columns | snapshot.values.columns
            if set(older.columns) <= set(snapshot.values.columns) and not has_few_combinations:
                fitted_rows = {
                    *older.get_rows("train").tolist(),
                    *older.get_rows("validation").tolist(),
                }
                assert fitted_rows.isdisjoint(snapshot.get_rows("test", older.columns).tolist())
