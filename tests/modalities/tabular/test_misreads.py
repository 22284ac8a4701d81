"""Tables that would train or predict without an error if they were read naively."""

import pytest

from tests.modalities.tabular.factories import (
    drop_columns,
    format_csv,
    get_splits_by_line,
    make_bird_rows,
    write_table_file,
)
from trainshed.common.errors import InputError
from trainshed.modalities.tabular.inputs import read_row_batches

ROWS = make_bird_rows(60)
TEXT = format_csv(ROWS)


def get_findings(snapshot):
    return {finding.kind: finding for finding in snapshot.summary.findings}


def add_column(name, train, validation, test):
    cells = [train] * 40 + [validation] * 8 + [test] * 12
    return [row | {name: cell} for row, cell in zip(ROWS, cells, strict=True)]


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (add_column("split", 0, 1, 2), {}),
        (add_column("Partition", 0.0, 1.0, 2.0), {}),
        (add_column("is_test", False, False, True), {}),
        (add_column("is_train", 1, 1, 0), {}),
        (add_column("fold", 3, 1, 2), {"splits": {"column": "fold", "test": ["2"]}}),
    ],
)
def test_coded_split_column_gives_the_test_split(create_snapshot, rows, keys):
    snapshot = create_snapshot(rows, **keys)
    test_rows = {name for name, split in get_splits_by_line(snapshot).items() if split == "test"}
    assert test_rows == {f"birds.csv:{line}" for line in range(50, 62)}
    assert len(snapshot.columns) == 4


@pytest.mark.parametrize("codes", [(0, 0, 1), (1, 2, 3), (2, 1, 0), (True, True, False)])
def test_ambiguous_split_codes_are_rejected_unless_kept(create_snapshot, codes):
    with pytest.raises(InputError, match=r"`splits: .column: split"):
        create_snapshot(add_column("split", *codes))
    assert len(create_snapshot(add_column("split", *codes), keep=["split"]).columns) == 5


@pytest.mark.parametrize("name", ["is_valid", "test", "phase"])
def test_column_that_may_be_a_feature_or_a_split_blocks_promotion(create_snapshot, name):
    snapshot = create_snapshot(add_column(name, 0, 0, 1))
    assert get_findings(snapshot)["possible_split_column"].blocks_promotion


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": ROWS[:48], "test.csv": drop_columns(ROWS[48:], "kind")},
        {"train.csv": ROWS[:48], "test.csv": [row | {"kind": -1} for row in ROWS[48:]]},
        {"train.csv": ROWS[:48], "sample_submission.csv": [{"id": 1, "kind": "auk"}]},
        {
            "all.csv": [
                row | {"kind": -1} if row["split"] == "test" else row
                for row in add_column("split", "train", "train", "test")
            ]
        },
    ],
)
def test_unlabelled_test_rows_are_not_used(create_snapshot, files):
    snapshot = create_snapshot(files)
    assert (snapshot.classes, sum(snapshot.summary.counts.values())) == (("auk", "gull"), 48)
    assert "unlabelled_split" in get_findings(snapshot)


def test_data_row_is_never_preferred_to_the_header(create_snapshot):
    for text in (TEXT, format_csv(drop_columns(ROWS, "length", "mass", "wing"))):
        with pytest.raises(InputError, match="no column 'auk'"):
            create_snapshot(text, label="auk")
    headless = create_snapshot(TEXT.partition("\n")[2], label=ROWS[0]["kind"])
    assert "missing_header" in get_findings(headless)


def test_shifted_short_row_is_skipped_and_trimmed_row_is_kept(create_snapshot, tmp_path):
    text = format_csv([{"kind": row["kind"]} | drop_columns([row], "coast")[0] for row in ROWS])
    text += "auk,41.5,12.5\n" + "auk,42.5,2000\n"
    snapshot = create_snapshot(text)
    assert {"birds.csv:62", "birds.csv:63"} - get_splits_by_line(snapshot).keys() == {
        "birds.csv:62"
    }
    assert "line 62" in get_findings(snapshot)["short_rows"].message
    [batch] = read_row_batches(str(tmp_path / "birds.csv"), snapshot.columns)
    assert batch.errors[-2:] == ["it has 3 cells under 4 column names", None]
    assert len(get_splits_by_line(create_snapshot(text, pad_short_rows=True))) == 62


def test_rows_between_two_quotation_marks_are_not_lost(create_snapshot):
    text = TEXT.replace("west", '"', 2)
    with pytest.raises(InputError, match="enclose what seem to be separate rows"):
        create_snapshot(text)
    assert len(get_splits_by_line(create_snapshot(text, quoted=False))) == 60
    prose = TEXT.replace("west", '"north,\nwest, or east"', 2)
    assert len(get_splits_by_line(create_snapshot(prose, "prose"))) == 60


@pytest.mark.parametrize("coast", ["Total", ""])
def test_totals_row_gets_no_prediction(create_snapshot, tmp_path, coast):
    sums = {name: sum(row[name] for row in ROWS) for name in ("length", "mass", "wing")}
    file = write_table_file(tmp_path / "new.csv", [*ROWS, sums | {"coast": coast, "kind": ""}])
    [batch] = read_row_batches(str(file), create_snapshot(ROWS).columns)
    assert batch.errors == [None] * 60 + ["it is a row of totals"]


@pytest.mark.parametrize(
    "footer",
    [
        ["Total,1,2,,", "Average,1,2,,"],
        ["Mean,1,2,,", "Total,1,2,,", "Source: survey,,,,"],
    ],
)
def test_rows_adjacent_to_totals_get_no_prediction(create_snapshot, tmp_path, footer):
    columns = create_snapshot(ROWS).columns
    (file := tmp_path / "new.csv").write_text(TEXT + "\n".join(footer))
    [batch] = read_row_batches(str(file), columns)
    assert batch.errors[:60] == [None] * 60
    assert [bool(error) for error in batch.errors[60:]] == [True] * len(footer)
    findings = create_snapshot(file.read_text(), "footer").summary.findings
    assert [item.kind for item in findings].count("totals_row") >= 1
    assert "skipped_inputs" not in [item.kind for item in findings]


def test_category_named_total_gets_a_prediction(create_snapshot, tmp_path):
    file = write_table_file(tmp_path / "new.csv", [*ROWS[:3], ROWS[3] | {"coast": "total"}])
    [batch] = read_row_batches(str(file), create_snapshot(ROWS).columns)
    assert batch.errors == [None] * 4


def test_header_below_a_title_may_name_a_column_like_one_of_its_values(create_snapshot):
    rows = [{"mass": row["mass"], "kind": ("kind", "unkind")[n % 2]} for n, row in enumerate(ROWS)]
    snapshot = create_snapshot("Survey, spring\n" + format_csv(rows))
    assert snapshot.classes == ("kind", "unkind")
    assert len(get_splits_by_line(snapshot)) == 60


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(("a", "b", "a.", "b."), ("a", "b")), (("1", "1.0", "x", "x"), ("1", "x"))],
)
def test_label_spellings_are_merged(create_snapshot, labels, classes):
    snapshot = create_snapshot([row | {"kind": labels[n % 4]} for n, row in enumerate(ROWS)])
    assert snapshot.classes == classes
    assert "stray_label" in get_findings(snapshot)


@pytest.mark.parametrize("token", ["NA", "null", "unknown"])
def test_missing_value_is_not_a_group(create_snapshot, token):
    rows = [row | {"nest": token if n < 30 else n // 2} for n, row in enumerate(ROWS)]
    message = get_findings(create_snapshot(rows, group="nest"))["ungrouped_examples"].message
    assert message.endswith(": 30.")


def test_table_of_only_ids_is_rejected(create_snapshot):
    with pytest.raises(InputError, match=r"nothing to learn from.*`image_column`"):
        create_snapshot([{"id": f"x{n}", "kind": row["kind"]} for n, row in enumerate(ROWS)])
