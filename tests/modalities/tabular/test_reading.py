import csv
import datetime
import io
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.modalities.tabular.factories import (
    drop_columns,
    format_csv,
    get_findings_text,
    get_splits_by_line,
    make_bird_rows,
    write_table_file,
)
from trainshed.common.errors import InputError
from trainshed.datasets import limits
from trainshed.datasets.io import delimited
from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.parsing.numbers import NumberFormat, parse_numbers

ROWS = make_bird_rows(40)
ROWS[3]["wing"] = ROWS[5]["coast"] = None
CLEAN_CSV = format_csv(ROWS)
DECIMAL_COMMA_CSV = format_csv(ROWS, delimiter=";").replace(".", ",")
HEADER = CLEAN_CSV.partition("\n")[0]


def map_column(column, transform):
    return [row | {column: None if row[column] is None else transform(row[column])} for row in ROWS]


CSV_VARIANTS = {
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.rstrip(),
    "decimal commas": DECIMAL_COMMA_CSV,
    "excel's hint": "sep=;\n" + DECIMAL_COMMA_CSV,
    "quoted decimal commas": format_csv(
        list(csv.DictReader(io.StringIO(DECIMAL_COMMA_CSV), delimiter=";"))
    ),
    "tabs": format_csv(ROWS, delimiter="\t"),
    "all quoted": format_csv(ROWS, quoting=csv.QUOTE_ALL),
    "spaces": CLEAN_CSV.replace(",", " ,\u00a0"),
    "spaces before quotes": format_csv(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "empty rows and columns": CLEAN_CSV.replace("\n", ",,\n\n,,,,,,\n"),
    "title": "Birds, by kind,,,\nkind\n\n" + CLEAN_CSV,
    "the source above": "File,birds.xlsx\n" + CLEAN_CSV,
    "a line break in a name": CLEAN_CSV.replace("mass", '"mass\n"'),
    "padded with nuls": CLEAN_CSV.replace("auk", "auk\0", 1),
    "joined files": format_csv(ROWS[:9]) + "\ufeff" + format_csv(ROWS[9:]),
    "row numbers": format_csv([{"": number} | row for number, row in enumerate(ROWS)]),
    "other order": format_csv([dict(reversed(row.items())) for row in reversed(ROWS)]),
    "floats": format_csv(map_column("mass", float)),
    "thousands": format_csv(map_column("mass", "{:,}".format)),
    "currency": format_csv(map_column("mass", "${:,.2f}".format)),
    "german thousands": re.sub(r";(\d)(\d{3});", r";\1.\2;", DECIMAL_COMMA_CSV),
    "french thousands": re.sub(r";(\d)(\d{3});", ";\\1\u202f\\2;", DECIMAL_COMMA_CSV),
    "r's missing": CLEAN_CSV.replace(",,", ",NA,"),
    "typed missing": format_csv([row | {"wing": row["wing"] or "?"} for row in ROWS]),
    "a total": CLEAN_CSV + ",99000,,,\n",
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variant_gives_same_snapshot_as_clean_csv(create_snapshot, text):
    assert create_snapshot(text, "saved").id == create_snapshot(CLEAN_CSV, "clean").id


def test_snapshot_values_match_source_file(create_snapshot):
    snapshot = create_snapshot(DECIMAL_COMMA_CSV)
    assert [(column.name, column.kind) for column in snapshot.columns] == [
        *(("coast", "text"), ("length", "number"), ("mass", "number"), ("wing", "number"))
    ]
    assert (snapshot.shape, snapshot.classes) == ((4,), ("auk", "gull"))
    assert len(get_splits_by_line(snapshot)) == len(ROWS)
    for split in ("train", "validation", "test"):
        examples = snapshot.get_examples(split)
        for name, label, actual in zip(
            examples.inputs, examples.labels, snapshot.get_rows(split), strict=True
        ):
            row = ROWS[int(name.removeprefix("birds.csv:")) - 2]
            assert (actual["coast"], snapshot.classes[label]) == (row["coast"] or "", row["kind"])
            expected = np.float32([row["length"], row["mass"], row["wing"] or np.nan])
            np.testing.assert_array_equal(actual.tolist()[1:], expected)


def test_parquet_and_multiple_files_give_same_snapshot_as_one_csv(create_snapshot, tmp_path):
    day = datetime.datetime(2020, 1, 2)
    rows = [row | {"seen": day, "ringed": row["mass"] > 2000} for row in ROWS]
    text = format_csv(rows).replace(" 00:00:00", "")
    table = pa.Table.from_pylist(rows)
    table = table.set_column(0, "length", table["length"].cast(pa.float32()))
    table = table.set_column(3, "coast", table["coast"].dictionary_encode())
    parts = {"a/1.parquet": table[:15], "b/1.parquet": table[15:]}
    assert create_snapshot(text, "one").id == create_snapshot(parts, "two").id
    assert "b/1.parquet:1" in get_splits_by_line(create_snapshot(parts, "two"))
    write_table_file(tmp_path / "a/_SUCCESS", "")
    write_table_file(tmp_path / "a/2.tsv", text.replace(",", "\t"))
    assert (
        sum(create_snapshot(data=str(tmp_path / "a"), project="three").summary.counts.values())
        == 55
    )


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        (("NA", "None", "007", "7"), ("007", "7", "NA", "None")),
        (("7.0", "7", "8,0", "007"), ("007", "7", "8")),
        (("1.0", "1.10", "1.1", "1.1"), ("1.0", "1.1", "1.10")),
    ],
)
def test_labels_are_preserved_except_for_integer_normalization(create_snapshot, typed, classes):
    snapshot = create_snapshot([row | {"kind": typed[n % 4]} for n, row in enumerate(ROWS)])
    assert snapshot.classes == classes
    assert ("'NA' is a class of label" in get_findings_text(snapshot)) == ("NA" in typed)


@pytest.mark.parametrize(
    ("cells", "semicolons", "values"),
    [
        (["1.234", "7"], False, [1.234, 7]),
        (["1,234", "0,5"], True, [1.234, 0.5]),
        (["1,234", "1,234,567", "12,34,567.5"], False, [1234, 1234567, 1234567.5]),
        (["1.234", "1.234,5"], True, [1234, 1234.5]),
        (["+5", "5.", ".5", "−2", "(3)", "1E3", "-0"], False, [5, 5, 0.5, -2, -3, 1000, 0]),
        (["12.5%", "3 €", "-£4", "1'200"], False, [0.125, 3, -4, 1200]),
        (["TRUE", "false", "inf", "1e60", "N/a", ""], False, [1, 0, *[np.nan] * 4]),
    ],
)
def test_parse_numbers_uses_inferred_number_format(cells, semicolons, values):
    cells = pa.array(cells)
    parsed = parse_numbers(cells, NumberFormat.from_columns([cells], semicolons))
    np.testing.assert_array_equal(parsed.values, np.float32(values))
    assert not parsed.non_numeric.any() and not parsed.ambiguous.any()


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (CLEAN_CSV, {"label": None}, "Its columns are length, mass, wing, coast, kind"),
        (DECIMAL_COMMA_CSV, {"label": None}, "Its columns are length, mass, wing, coast, kind"),
        (CLEAN_CSV, {"label": "sort"}, "no column 'sort', only length, mass"),
        (CLEAN_CSV, {"ignore": ["id"]}, "no column 'id'.*Check `ignore`"),
        (CLEAN_CSV, {"label": "length"}, "looks like a measurement"),
        (CLEAN_CSV, {"ignore": ["length", "mass", "wing", "coast"]}, "no feature columns"),
        (CLEAN_CSV, {"image_size": 32}, "`image_size` applies only to images"),
        (CLEAN_CSV, {"group": {"pattern": "a"}}, "`group` must name a column"),
        (CLEAN_CSV.replace("gull", "auk"), {}, "only the class auk"),
        (
            CLEAN_CSV + "40,heavy,12,east,auk\n",
            {},
            "line 42: 'heavy' in the column 'mass' is not a",
        ),
        (
            [row | {"wing": "< 1"} if n % 3 == 1 else row for n, row in enumerate(ROWS)],
            {},
            "line 3: '< 1' in the column 'wing' is not a number",
        ),
        ('a,kind\n950,x\n"1,234",y\n', {}, "line 3: '1,234' .* decimal or thousands"),
        ("a;kind\n950;x\n1.234;y\n", {}, "line 3: '1.234' .* decimal or thousands"),
        (CLEAN_CSV + "40,5,2000,12,east,auk\n", {}, "line 42 has more cells"),
        (CLEAN_CSV.replace("west", '"west', 1), {}, "quotation mark on line . is not closed"),
        (CLEAN_CSV.replace("west", '"west', 2), {}, "quotation mark on line . is not closed"),
        ('a,b,kind\n"1,048","1,2",x\n9,1,y\n', {"ignore": ["b"]}, "decimal or thousands"),
        ("a;b;kind\n1.234;2.1;x\n9;2.1b;y\n", {}, "decimal or thousands"),
        (CLEAN_CSV.replace("mass", "wing"), {}, "several columns are named 'wing'"),
        (CLEAN_CSV.replace("east", "ést").encode("cp1252"), {}, "Set `encoding`"),
        (HEADER, {}, "no rows below its header"),
        ("", {}, "no header line found"),
        ({"a.parquet": CLEAN_CSV}, {}, "a.parquet: invalid Parquet file"),
        ({"a.parquet": [row | {"x": [1]} for row in ROWS]}, {}, "'x' has type list.*`ignore`"),
        ({"a.csv": drop_columns(ROWS, "wing"), "b.csv": ROWS}, {}, "a.csv has no column 'wing'"),
        ({"a.csv": ROWS, "b.pdf": ""}, {}, "no table at .*b.pdf"),
    ],
)
def test_invalid_table_raises_input_error(create_snapshot, content, keys, message):
    with pytest.raises(InputError, match=message):
        create_snapshot(content, **keys)


def test_csv_and_parquet_agree_on_labels_and_codes(create_snapshot):
    rows = [row | {"kind": row["kind"] == "auk", "code": 12345678901.0} for row in ROWS]
    text = format_csv(rows[:20]).replace("True", "TRUE")
    snapshot = create_snapshot({"a.csv": text, "b.parquet": rows[20:]}, text_columns=["code"])
    assert snapshot.classes == ("False", "True")
    assert set(snapshot.get_rows("train")["code"]) == {"12345678901"}


def test_numeric_codes_are_categorical_if_configured_or_mixed_with_text(create_snapshot):
    doors = ("2", "3.0", "4", "5 or more")
    rows = [row | {"doors": doors[n % 4]} for n, row in enumerate(ROWS)]
    snapshot = create_snapshot(rows, text_columns=["Mass"])
    assert {Column(name=name, kind="text") for name in ("doors", "mass")} < {*snapshot.columns}
    assert set(snapshot.get_rows("train")["doors"]) == {"2", "3", "4", "5 or more"}
    assert "'doors' is read as categorical: 75%" in get_findings_text(snapshot)


def test_rows_without_label_or_features_are_reported_as_skipped(create_snapshot):
    skipped = create_snapshot(CLEAN_CSV + "40,2000,12,east,\n,,,,auk\n").summary.skipped
    assert list(map(str, skipped)) == [
        "birds.csv:42: it has no label",
        "birds.csv:43: it has no values",
    ]


@pytest.mark.parametrize("limit", ["MAX_TABLE_BYTES", "MAX_ROWS", "MAX_CELLS"])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_table_over_limit_is_rejected_before_parsing(create_snapshot, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 39)
    monkeypatch.setattr("trainshed.modalities.tabular.parsing.reading.read_full_frame", None)
    with pytest.raises(InputError, match="limit"):
        create_snapshot({name: ROWS})


CELL_STRATEGY = st.text(st.sampled_from('ab1 ,;"\n'), max_size=4)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(CELL_STRATEGY, CELL_STRATEGY, CELL_STRATEGY), max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 20, 1000]),
)
def test_csv_writer_output_round_trips_at_any_block_size(rows, delimiter, quoting, size):
    text, expected = io.StringIO(newline=""), []
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerow("xyz")
    for row in rows:
        if any(cells := [cell.strip() for cell in row]):
            expected.append([text.getvalue().count("\n") + 1, *cells])
        writer.writerow(row)
    text.seek(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", size)
        actual = [
            list(row)
            for lines, columns, _ in delimited.read_csv_blocks(
                text, delimited.CsvHeader(1, delimiter, [*"xyz"], quoted=True)
            )
            for row in zip(lines.tolist(), *(column.to_pylist() for column in columns), strict=True)
        ]
    assert actual == expected
