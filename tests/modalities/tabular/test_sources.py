import pytest

from tests.modalities.image.factories import make_class_files, make_png, write_files
from tests.modalities.tabular.factories import (
    format_csv,
    get_splits_by_line,
    make_bird_rows,
    write_table_file,
)
from trainshed.common.errors import InputError
from trainshed.storage import open_store

ROWS = make_bird_rows(30)


def make_rows_with_paths(suffix):
    return [{"file": f"all/{n}{suffix}"} | row for n, row in enumerate(ROWS)]


@pytest.mark.parametrize("ending", [".png", ""])
def test_csv_with_image_paths_is_manifest_unless_column_is_ignored(
    create_snapshot, tmp_path, ending
):
    write_files(tmp_path, {f"all/{n}{ending}": make_png(n) for n in range(30)})
    assert create_snapshot(make_rows_with_paths(ending)).shape == (32, 32, 3)
    assert create_snapshot(make_rows_with_paths(ending), "table", ignore=["file"]).shape == (4,)
    with pytest.raises(InputError, match=r"was trained on images.*another project name"):
        create_snapshot(ROWS)


def test_csv_with_non_image_paths_is_a_table(create_snapshot, tmp_path):
    write_files(tmp_path, {f"all/{n}.wav": "RIFF" for n in range(30)})
    assert create_snapshot(make_rows_with_paths(".wav"), keep=["file"]).shape == (5,)


def test_missing_manifest_images_error_suggests_ignore(create_snapshot):
    with pytest.raises(InputError, match="add its column of paths to `ignore`"):
        create_snapshot(make_rows_with_paths(".jpg"))
    with pytest.raises(InputError, match=r"a\.csv is a manifest of images"):
        create_snapshot(
            {"a.csv": make_rows_with_paths(".jpg"), "b.csv": make_rows_with_paths(".png")}
        )


def test_class_directories_with_extra_csv_are_an_image_source(create_snapshot, tmp_path):
    files = {name.removesuffix(".png"): content for name, content in make_class_files().items()}
    directory = write_files(tmp_path / "images", files | {"counts.csv": format_csv(ROWS)})
    assert create_snapshot(data=str(directory), label=None).classes == ("disc", "square")
    with pytest.raises(InputError, match="`ignore` applies only to tables"):
        create_snapshot(data=str(directory), label=None, ignore=["a"])


def test_file_column_can_be_the_label(create_snapshot):
    files = {"north.csv": ROWS, "=south.csv": make_bird_rows(30, 30)}
    snapshot = create_snapshot(
        files, file_column="site", label="site", regroup={"south": ["=south"]}
    )
    assert snapshot.classes == ("north", "south")
    assert [column.name for column in snapshot.columns] == [
        "coast",
        "kind",
        "length",
        "mass",
        "wing",
    ]
    test = snapshot.get_examples("test")
    assert all(
        snapshot.classes[n] in name for n, name in zip(test.labels, test.inputs, strict=True)
    )


def test_index_lists_rows_in_file_order(create_snapshot, store):
    snapshot = create_snapshot({"=a.csv": ROWS})
    splits = get_splits_by_line(snapshot)
    assert store.read(snapshot.index_key).decode().splitlines() == [
        "input,label,split",
        *(f"'=a.csv:{n},{row['kind']},{splits[f'=a.csv:{n}']}" for n, row in enumerate(ROWS, 2)),
    ]


def test_table_outside_allowed_locations_is_rejected(create_snapshot, tmp_path):
    private = write_table_file(tmp_path / "private.csv", ROWS)
    inside = write_table_file(tmp_path / "open/a.csv", ROWS)
    (inside.parent / "link.csv").symlink_to(private)
    for data in ([str(inside), str(private)], str(inside.parent)):
        with pytest.raises(InputError, match="outside the locations"):
            create_snapshot(data=data, allowed_locations=[str(inside.parent)])


def test_s3_tables_give_same_snapshot_as_local_tables(create_snapshot, s3_location):
    bucket = open_store(s3_location)
    bucket.write("birds/week 1.csv", format_csv(ROWS[:20]).encode())
    bucket.write("birds/week 2.csv", format_csv(ROWS[20:]).encode())
    assert create_snapshot(data=f"{s3_location}/birds").id == create_snapshot(ROWS, "local").id
    assert len(get_splits_by_line(create_snapshot(data=f"{s3_location}/birds/week 1.csv"))) == 20
