import tempfile
import unicodedata
from pathlib import Path

import pytest

from tests.modalities.image.factories import (
    get_assignments,
    get_skip_reasons,
    get_splits,
    make_png,
    write_files,
)
from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.datasets.io.files import resolve_location
from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, Annotation
from trainshed.modalities.image.readers import label_files
from trainshed.modalities.tabular.parsing.files import TableFile

CLEAN_CSV = "path,label,split,group\na/1.png,NA,train,p1\na/2.png,007,test,p2\na/3.png,None,,\n"
EXPECTED_ROWS = [
    ("a/1.png", Annotation("NA", TRAIN, "p1")),
    ("a/2.png", Annotation("007", TEST, "p2")),
    ("a/3.png", Annotation("None", UNASSIGNED, "")),
]


def parse_manifest_text(text, **options):
    content = text.encode() if isinstance(text, str) else text
    with tempfile.TemporaryDirectory() as root:
        (path := Path(root, "list.csv")).write_bytes(content.replace(b"/photos", root.encode()))
        settings = DataSettings(data=str(path), **options)
        directory, entry = resolve_location(str(path), None)
        file = TableFile(path.name, directory, entry)
        frame = label_files.read_first_rows(file, settings)
        column = next(iter(label_files.list_text_samples(frame, settings)))
        label_file = label_files.read_manifest_file(file, column, settings)
        return label_files.list_images([label_file], directory, list, settings).rows


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " , "),
        CLEAN_CSV.replace("\n", ",,\n\n,,,\n"),
        "Photos, spring\n\n" + CLEAN_CSV,
        "File,photos.xlsx\n\n" + CLEAN_CSV,
        CLEAN_CSV.replace("path,label,split,group", '"File Name","Class","Split","Group"'),
        CLEAN_CSV.replace("a/", ".\\a\\").replace("train", "Training"),
        CLEAN_CSV.replace("a/", "/photos/a/"),
        CLEAN_CSV.replace(",,", ""),
        CLEAN_CSV + CLEAN_CSV,
    ],
)
def test_manifest_variant_parses_like_clean_manifest(text):
    assert parse_manifest_text(text) == EXPECTED_ROWS


@pytest.mark.parametrize("cells", ["sea\u00a0lion\u00a0,12", "sea lion \0,12\0", "sea lion,12.0"])
def test_export_artifacts_are_stripped_from_labels_and_groups(cells):
    assert parse_manifest_text(f"path,label,group\n1.png,{cells}") == [
        ("1.png", Annotation("sea lion", UNASSIGNED, "12"))
    ]


def test_settings_select_label_and_group_columns():
    text = 'file,kind,label,patient,notes\n1.png,"a, b",x,7,"one, two, three,\nfour, five"\n'
    assert parse_manifest_text(text, label="kind", group="patient") == [
        ("1.png", Annotation("a, b", UNASSIGNED, "7"))
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line found"),
        ("a/1.png,cat\n", "no column 'label', only a/1.png, cat"),
        ("path,kind\n1.png,a\n", "no column 'label', only path, kind"),
        ("path,LABEL,Label\n", "2 columns are named 'label'"),
        ("path,label\n1.png,a, b\n", "line 2 has more cells"),
        ("path,label,split\n\n1.png,a,spare\n", "line 3 has invalid split 'spare'"),
        ('path,label\n1.png,"a\n2.png,b\n', "quotation mark on line 2"),
        ('path,label\n1.png,"a\nb"\n', "line 2 has a line break"),
        ("path,label\n,a\n", "line 2 has no path"),
        ("path,label\n1.png,é\n".encode("cp1252"), "Set `encoding`"),
    ],
)
def test_invalid_manifest_raises_input_error(text, message):
    with pytest.raises(InputError, match=message):
        parse_manifest_text(text)


def write_manifest(source, extra=""):
    write_files(source, {f"all/{index}.png": make_png(index) for index in range(40)})
    lines = [f"all/{index}.png,{('NA', '007')[index % 2]},p{index // 4}" for index in range(40)]
    return (
        write_files(source, {"list.csv": "\n".join(["path,label,group", *lines, extra])})
        / "list.csv"
    )


def test_labels_are_preserved_and_groups_share_a_split(make_snapshot, source):
    snapshot = make_snapshot(write_manifest(source))
    assert snapshot.classes == ("007", "NA")
    splits = get_splits(snapshot)
    assert all(splits[f"all/{n}.png"] == splits[f"all/{n // 4 * 4}.png"] for n in range(40))


def test_outside_paths_and_missing_files_are_reported_as_skipped(make_snapshot, source, tmp_path):
    private = write_files(tmp_path, {"private.png": make_png(90)}) / "private.png"
    write_files(
        source, {"blank.png": make_png(91), unicodedata.normalize("NFD", "é.png"): make_png(92)}
    )
    (source / "link.png").symlink_to(private)
    outside = ["../private.png", str(private), "link.png", "s3://other/a.png"]
    rows = [f"{path},NA" for path in (*outside, "gone.png", "é.png")]
    snapshot = make_snapshot(write_manifest(source, "\n".join([*rows, "blank.png,"])))
    assert len(get_assignments(snapshot)) == 41
    assert all("outside the source" in get_skip_reasons(snapshot)[path] for path in outside)
    assert "no such file" in get_skip_reasons(snapshot)["gone.png"]
    assert "no label" in get_skip_reasons(snapshot)["blank.png"]


def test_missing_file_changes_snapshot_only_once_it_exists(make_snapshot, source, store):
    manifest = write_manifest(source, "late.png,NA")
    make_snapshot(manifest)
    stored = list(store.list())
    assert list(get_skip_reasons(make_snapshot(manifest))) == ["late.png"]
    assert list(store.list()) == stored
    write_files(source, {"late.png": make_png(90)})
    assert "late.png" in get_assignments(make_snapshot(manifest))


def test_changed_image_is_detected_with_unchanged_manifest(make_snapshot, source, fetched_names):
    manifest = write_manifest(source)
    before = make_snapshot(manifest)
    write_files(source, {"all/0.png": make_png(90)})
    fetched_names.clear()
    assert make_snapshot(manifest).id != before.id
    assert fetched_names == ["all/0.png"]


def test_alternative_split_column_is_detected_by_values():
    assert parse_manifest_text(CLEAN_CSV.replace("split", "Data set")) == EXPECTED_ROWS
    assert parse_manifest_text("path,label,set\n1.png,a,summer\n") == [
        ("1.png", Annotation("a", UNASSIGNED, ""))
    ]


@pytest.mark.parametrize("options", [{}, {"time_column": "taken"}])
def test_dated_manifest_is_split_chronologically(make_snapshot, source, options):
    files = {f"{index}.png": make_png(index) for index in range(60)}
    write_files(source, files)

    def get_splits_in_time_order(count):
        lines = [f"{i}.png,c{i % 2},{1 + i % 20}/{1 + i // 20}/2024\n" for i in range(count)]
        (source / "list.csv").write_text("path,label,taken\n" + "".join(lines))
        splits = get_splits(make_snapshot(source / "list.csv", **options))
        return [splits[f"{index}.png"] for index in range(count)]

    assert get_splits_in_time_order(40) == ["train"] * 28 + ["validation"] * 6 + ["test"] * 6
    assert get_splits_in_time_order(60) == ["train"] * 42 + ["validation"] * 9 + ["test"] * 9
