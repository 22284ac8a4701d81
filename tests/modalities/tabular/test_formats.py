import bz2
import gzip
import io
import lzma
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.modalities.tabular.factories import format_csv, make_bird_rows, write_table_file
from trainshed.common.errors import InputError
from trainshed.config.reading import ReadingSettings
from trainshed.datasets import limits
from trainshed.datasets.io import delimited
from trainshed.modalities.tabular.inputs import read_row_batches

ROWS = [row | {"coast": row["coast"].replace("east", "ést")} for row in make_bird_rows(40)]
TEXT = format_csv(ROWS)
HEADER, *LINES = TEXT.splitlines(keepends=True)


def make_workbook(**sheets):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in [["Survey of birds"], [], list(rows[0]), *(list(row.values()) for row in rows)]:
            sheet.append(row)
    workbook.save(content)
    return content.getvalue()


def make_zip(name, text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, text)
    return content.getvalue()


FILES = {
    "a.csv.gz": (gzip.compress(TEXT.encode()), {}),
    "a.csv.bz2": (bz2.compress(TEXT.encode()), {}),
    "a.csv.xz": (lzma.compress(TEXT.encode()), {}),
    "a.csv.zst": (pa.compress(TEXT.encode(), "zstd", asbytes=True), {}),
    "a.csv.zip": (make_zip("a.csv", TEXT), {}),
    "utf16.txt": (TEXT.replace(",", "\t").encode("utf-16"), {}),
    "windows.csv": (TEXT.encode("cp1252"), {"encoding": "cp1252"}),
    "utf8.csv": (TEXT, {"encoding": "cp1252"}),
    "spaces.data": (TEXT.replace(",", "  "), {}),
    "r.tsv": (HEADER + "".join(f'"b{n}",{line}' for n, line in enumerate(LINES)), {}),
    "headless.data": ("".join(LINES), {"column_names": list(ROWS[0])}),
    "declared.csv": (
        "a~b~c~d~kind\n" + TEXT.replace(",", "~").replace(".", ","),
        {"delimiter": "~", "header_line": 2, "decimal": ","},
    ),
    "a.xlsx": (make_workbook(notes=[{"author": "Ann"}], birds=ROWS), {}),
    "comma.xlsx": (make_workbook(birds=ROWS), {"decimal": ","}),
    "sheets.xlsx": (make_workbook(old=ROWS[:9], new=ROWS), {"sheet": "new"}),
}


@pytest.mark.parametrize("name", FILES)
def test_format_gives_same_snapshot_and_prediction_inputs_as_csv(create_snapshot, tmp_path, name):
    content, keys = FILES[name]
    expected = create_snapshot(TEXT, "plain")
    assert create_snapshot({name: content}, **keys).id == expected.id

    def read_rows(file, settings):
        [batch] = read_row_batches(str(tmp_path / file), expected.columns, None, settings)
        return batch.rows.tolist()

    assert read_rows(name, ReadingSettings(**keys)) == read_rows("birds.csv", ReadingSettings())


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv.gz": gzip.compress(TEXT.encode())[:-30]}, "truncated or corrupt"),
        ({"a.csv.zst": TEXT}, "truncated or corrupt"),
        ({"a.xlsx": TEXT}, "invalid or encrypted workbook"),
        ({"a.xlsx": make_workbook(old=ROWS, new=ROWS)}, "set `sheet`.*old, new"),
        ({"a.csv": TEXT.encode("utf-16-le")}, "Set `encoding`"),
    ],
)
def test_unreadable_file_is_rejected_with_its_cause(create_snapshot, files, message):
    with pytest.raises(InputError, match=message):
        create_snapshot(files)


def test_declared_decimal_separator_resolves_ambiguous_numbers(create_snapshot):
    text = "mass;kind\n" + "".join(f"{n + 1}.{n * 7:03};{'ab'[n % 2]}\n" for n in range(12))
    with pytest.raises(InputError, match="Set `decimal`"):
        create_snapshot(text)
    for project, decimal, expected in [("point", ".", 1), ("comma", ",", 1000)]:
        snapshot = create_snapshot(text, project, decimal=decimal)
        assert snapshot.values.columns[snapshot.columns[0]].min() == expected


def test_limits_apply_to_lines_and_decompressed_text(create_snapshot, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(InputError, match="line exceeds the limit of 1,000 characters"):
        create_snapshot(TEXT + "\0" * 1001)
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 2000)
    with pytest.raises(InputError, match="exceeds the limit"):
        create_snapshot({"a.csv.gz": gzip.compress(TEXT.encode() * 9)})


def test_partition_directories_of_parquet_are_columns(create_snapshot, tmp_path):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), tmp_path / "birds", ["coast", "kind"])
    write_table_file(tmp_path / "birds/_SUCCESS", "")
    snapshot = create_snapshot(data=str(tmp_path / "birds"))
    assert snapshot.id == create_snapshot(TEXT, "plain").id
    batches = read_row_batches(str(tmp_path / "birds/coast=west"), snapshot.columns)
    assert {coast for batch in batches for coast in batch.rows["coast"]} == {"west"}
