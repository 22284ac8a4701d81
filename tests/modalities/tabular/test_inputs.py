import numpy as np
import pytest

from tests.modalities.tabular.factories import write_table_file
from trainshed.common.errors import InputError
from trainshed.common.finding import route_findings
from trainshed.datasets.io import delimited
from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.input_names import get_model_input_names
from trainshed.modalities.tabular.inputs import build_row_batch, read_row_batches
from trainshed.modalities.tabular.row_shards import deserialize_row_shard, serialize_row_shards

COLUMNS = (Column(name="bill length", kind="number"), Column(name="zone", kind="text"))


def read_input_rows(*files):
    batches = list(read_row_batches(list(map(str, files)), COLUMNS))
    return [
        (name, error, None if np.isnan(length) else length, zone)
        for batch in batches
        for name, error, (length, zone) in zip(
            batch.inputs, batch.errors, batch.rows.tolist(), strict=True
        )
    ]


def test_read_rows_matches_columns_by_name_and_converts_types(tmp_path):
    text = 'New birds\n\nZone;notes;Bill_Length\n7;"a\nb";1,5\n\nNA;;n/a\n8,0;;long\n'
    files = write_table_file(tmp_path / "a.csv", text), tmp_path / "b.parquet"
    write_table_file(files[1], [{"zone": 7.0, "bill length": 2, "unused": [1]}])
    assert read_input_rows(*files) == [
        ("a.csv:4", None, 1.5, "7"),
        ("a.csv:7", None, None, ""),
        ("a.csv:8", "'long' in the column 'Bill_Length' is not a number", None, "8"),
        ("b.parquet:1", None, 2.0, "7"),
    ]


def test_ambiguous_number_is_a_row_level_error(tmp_path):
    [(_, error, *_), second] = read_input_rows(
        write_table_file(tmp_path / "a.tsv", "bill length\tzone\n1,234\ta\n5\tb")
    )
    assert "decimal or thousands separator" in error
    assert second == ("a.tsv:3", None, 5, "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zone,mass\na,1\n", "a.csv has no column 'bill length', only zone, mass"),
        ("zone,bill length\n", "has no rows"),
    ],
)
def test_missing_column_or_empty_table_raises_input_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_input_rows(write_table_file(tmp_path / "a.csv", text))


def test_number_format_is_inferred_once_per_file_from_numeric_columns(tmp_path, monkeypatch):
    assert read_input_rows(write_table_file(tmp_path / "a.csv", 'bill length,zone\n1.234,"1,2"'))[
        0
    ][2] == np.float32(1.234)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    file = write_table_file(tmp_path / "b.tsv", "bill length\tzone\n0,5\ta\n1.234\tb\n")
    assert [row[2] for row in read_input_rows(file)] == [0.5, 1234]
    batch = build_row_batch(
        [{"bill length": value, "zone": ""} for value in (1.125, "0,5")], COLUMNS
    )
    assert batch.rows["bill length"].tolist() == [1.125, 0.5]


def test_one_column_cannot_match_two_model_columns():
    with pytest.raises(InputError, match="no column 't-1'"):
        build_row_batch([{"t1": 1}], [Column(name=name, kind="number") for name in ("t1", "t-1")])


def test_rows_are_read_lazily_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    file = write_table_file(
        tmp_path / "a.csv", "zone,bill length\n" + "a,1\n" * 1000 + "too,many,cells\n"
    )
    assert len(next(read_row_batches(str(file), COLUMNS))) < 30


def test_mappings_are_parsed_like_file_rows():
    mappings = [
        {"bill length": np.float32(1.5), "zone": 7.0, "other": object()},
        {"Bill Length": None, "zone": float("nan")},
        {"bill length": "long", "zone": " a "},
    ]
    batch = build_row_batch(mappings, COLUMNS)
    assert (batch.inputs, batch.rows["zone"].tolist()) == (["0", "1", "2"], ["7", "", "a"])
    np.testing.assert_array_equal(batch.rows["bill length"], [1.5, np.nan, np.nan])
    assert [bool(error) for error in batch.errors] == [False, False, True]
    with pytest.raises(InputError, match="Row 1 has no column 'zone'"):
        build_row_batch([mappings[0], {"bill length": 1}], COLUMNS)


def test_model_input_names_are_valid_unique_identifiers():
    names = ["mass_g", "Bill length (mm)", "a/b", "A b", "café", "长", "7", "logits"]
    assert get_model_input_names(["class"]) == ["class__1"]
    assert get_model_input_names(names) == [
        *("mass_g", "Bill_length_mm", "a_b__3", "A_b__4", "cafe", "column", "column_7", "logits__8")
    ]


def test_ids_survive_sharding_and_are_empty_where_a_file_lacks_them(tmp_path):
    (tmp_path / "a.csv").write_text("Order ID,x\n007,1\n008,oops\n")
    (tmp_path / "b.csv").write_text("x\n3\n")
    columns, findings = [Column(name="x", kind="number")], []
    with route_findings(findings.extend):
        batches = list(read_row_batches(str(tmp_path), columns, id_column="order id"))
    shards = serialize_row_shards(batches, columns, 2)
    assert [deserialize_row_shard(s, columns).ids for s in shards] == [["007", "008"], [""]]
    assert [finding.kind for finding in findings] == ["missing_id_column"]
