import os
import unicodedata

import pytest

from tests.modalities.image.factories import (
    get_assignments,
    get_skip_reasons,
    get_splits,
    make_class_files,
    make_png,
    read_index_rows,
    write_files,
)
from trainshed.common.errors import InputError
from trainshed.datasets import limits
from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, VALIDATION
from trainshed.modalities.image.readers.path_labels import annotate_paths


@pytest.mark.parametrize(
    "expected",
    [
        {"a/1": ("a", UNASSIGNED), "b/deep/er/2": ("b", UNASSIGNED), "loose": None},
        {"all/v2/a/1": ("a", UNASSIGNED), "all/v2/b/1": ("b", UNASSIGNED), "cover.png": None},
        {"x/TRAIN/a/1": ("a", TRAIN), "x/Valid/a/1": ("a", VALIDATION), "x/test/b/1": ("b", TEST)},
        {"train/a/1": ("a", TRAIN), "train/b/1": ("b", TRAIN), "test/1": None},
        {"train/a/1": ("a", TRAIN), "train/b/1": ("b", TRAIN), "unlabelled/1": None},
        {"train/a/1": ("a", TRAIN), "val/a/1": ("a", VALIDATION), "old/a/1": None},
        {"seg_train/seg_train/a/1": ("a", TRAIN), "seg_test/seg_test/a/1": ("a", TEST)},
        {"a/train/1": ("a", TRAIN), "a/test/1": ("a", TEST), "b/train/1": ("b", TRAIN)},
        {"train/a/1": ("a", TRAIN), "dev/a/1": ("a", VALIDATION), "holdout/a/1": ("a", TEST)},
        {"trainingSet/a/1": ("a", TRAIN), "TestImages/a/1": ("a", TEST)},
        {"x/train/a/1": ("a", TRAIN), "x/test/a/1": ("a", TEST), "docs/figures/1": None},
        {"a/train/1": ("a", TRAIN), "a/test/1": ("a", TEST), "b/extra/1": ("b", UNASSIGNED)},
        {"a/train/rex/1": ("a", TRAIN), "a/test/tom/1": ("a", TEST), "b/train/1": ("b", TRAIN)},
        {"a/dev/1": ("a", UNASSIGNED), "a/ravi/1": ("a", UNASSIGNED), "b/dev/1": ("b", UNASSIGNED)},
        {
            "a/train/1": ("a", UNASSIGNED),
            "a/bus/1": ("a", UNASSIGNED),
            "b/cat/1": ("b", UNASSIGNED),
        },
        {"train/1": ("train", UNASSIGNED), "bus/1": ("bus", UNASSIGNED)},
        {"train/steam/1": ("train", UNASSIGNED), "bus/school/1": ("bus", UNASSIGNED)},
        {
            "train/steam/1": ("train", UNASSIGNED),
            "train/1": ("train", UNASSIGNED),
            "test tube/1": ("test tube", UNASSIGNED),
        },
        {"train/steam/1": ("train", UNASSIGNED), "bus/1": ("bus", UNASSIGNED)},
        {"valid/1": ("valid", UNASSIGNED), "invalid/1": ("invalid", UNASSIGNED)},
    ],
)
def test_directory_layout_determines_labels_and_splits(expected):
    assert [
        annotation and annotation[:2] for annotation in annotate_paths(list(expected), None)
    ] == [*expected.values()]


def test_system_and_non_image_files_are_ignored(make_snapshot, source):
    text_files = {f"pets/disc/{number}.txt": "0 0.5 0.5" for number in range(20)}
    system_files = ["__MACOSX/pets/disc/._0.png", "pets/.cache/a.png", "pets/disc/Thumbs.db"]
    write_files(
        source,
        make_class_files(prefix="pets/") | text_files | dict.fromkeys(system_files, make_png(99)),
    )
    write_files(source, {"docs/README": "Hello", "pets/disc/no-suffix": make_png(50)})
    snapshot = make_snapshot()
    assert snapshot.classes == ("disc", "square")
    assert len(get_assignments(snapshot)) == 21
    assert snapshot.summary.skipped == []
    assert set(snapshot.summary.ignored) == {*text_files, "docs/README"}


def test_class_names_support_any_script_and_unicode_normalization(make_snapshot, source, store):
    decomposed = unicodedata.normalize("NFD", "café au lait")
    write_files(source, make_class_files("café au lait", "猫", "=1+1", "10", "9", prefix="train/"))
    write_files(source, {f"test/{decomposed}/1.png": make_png(70)})
    snapshot = make_snapshot()
    assert snapshot.classes == ("9", "10", "=1+1", "café au lait", "猫")
    assert get_assignments(snapshot)[f"test/{decomposed}/1.png"] == ("café au lait", "test")
    assert "'=1+1" in {row["label"] for row in read_index_rows(store, snapshot)}


def test_similar_class_names_are_reported(make_snapshot, source):
    assert (
        "'cat', 'cat '"
        in make_snapshot(write_files(source, make_class_files("cat", "cat ")))
        .summary.findings[-1]
        .message
    )


def test_non_utf8_file_name_is_read_and_escaped(make_snapshot, source):
    write_files(source, make_class_files() | {os.fsdecode(b"disc/caf\xe9.png"): make_png(70)})
    assert "disc/caf\\xe9.png" in get_assignments(make_snapshot())


def test_given_splits_are_kept_and_missing_split_is_drawn_from_train(make_snapshot, source, store):
    write_files(
        source,
        make_class_files(count=20, prefix="Train/")
        | make_class_files(count=3, prefix="TEST/", start=20),
    )
    snapshot = make_snapshot()
    assert snapshot.summary.class_counts["disc"] == {"train": 17, "validation": 3, "test": 3}
    assert all(
        name.startswith("TEST/") == (split == "test")
        for name, split in get_splits(snapshot).items()
    )
    rows = read_index_rows(store, snapshot)
    assert {row["input"]: (row["label"], row["split"]) for row in rows} == get_assignments(snapshot)


def test_class_name_mismatch_between_splits_is_rejected(make_snapshot, source):
    write_files(
        source,
        make_class_files(prefix="train/")
        | make_class_files("Disc", "square", prefix="test/", start=20),
    )
    with pytest.raises(InputError, match="no training images of Disc"):
        make_snapshot()


def test_unreadable_files_are_reported_with_reasons(make_snapshot, source):
    write_files(
        source, make_class_files() | {"disc/empty.png": b"", "disc/cut.png": make_png(50)[:300]}
    )
    (source / "disc/link.png").symlink_to("nowhere")
    with (source / "disc/vast.png").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    os.mkfifo(source / "disc/pipe.png")
    (source / "disc/loop").symlink_to(source)
    snapshot = make_snapshot()
    assert len(get_assignments(snapshot)) == 20
    assert {name: reason.split(" (")[0] for name, reason in get_skip_reasons(snapshot).items()} == {
        "disc/empty.png": "the file is empty",
        "disc/cut.png": "truncated or damaged",
        "disc/link.png": "there is no such file",
        "disc/vast.png": "larger than the limit of 500 MB per file",
    }


@pytest.mark.parametrize(
    ("good", "bad", "stops"), [(5, 10, False), (5, 11, True), (105, 11, False)]
)
def test_snapshot_fails_above_five_percent_and_ten_unreadable_files(
    make_snapshot, source, good, bad, stops
):
    write_files(
        source,
        make_class_files(count=good) | {f"disc/bad{number}.jpg": b"?" for number in range(bad)},
    )
    if stops:
        with pytest.raises(InputError, match=r"(?s)11 of the 21 images.*bad0\.jpg: not an image"):
            make_snapshot()
    else:
        assert len(get_skip_reasons(make_snapshot())) == bad


def test_fewer_than_two_readable_classes_are_rejected(make_snapshot, source):
    write_files(source, make_class_files("disc") | {"square/0.png": b""})
    with pytest.raises(
        InputError, match=r"(?s)only the class disc.*square/0.png: the file is empty"
    ):
        make_snapshot()


def test_class_too_small_to_split_is_reported_and_used_for_training(make_snapshot, source):
    write_files(
        source,
        make_class_files() | make_class_files("rare", count=2) | make_class_files("few", count=3),
    )
    summary = make_snapshot().summary
    assert summary.class_counts["rare"] == {"train": 2, "validation": 0, "test": 0}
    assert summary.class_counts["few"] == {"train": 1, "validation": 1, "test": 1}
    assert any("training only: rare (2)" in finding.message for finding in summary.findings)


def test_dataset_too_small_for_validation_is_rejected(make_snapshot, source):
    with pytest.raises(InputError, match="nothing for the validation split"):
        make_snapshot(write_files(source, make_class_files(count=2)))


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_FILES", "files"), ("MAX_CLASSES", "3 classes")]
)
def test_no_file_is_read_when_limit_is_exceeded(
    make_snapshot, source, fetched_names, monkeypatch, limit, message
):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match=message):
        make_snapshot(write_files(source, make_class_files("a", "b", "c", count=1)))
    assert fetched_names == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": "/no/such/folder"}, "does not exist"),
        ({"data": "https://example.invalid/a.zip"}, "Download it first"),
        ({"data": __file__}, "not a supported source"),
        ({"label": "kind"}, "not a manifest"),
        ({"group": "patient"}, "not a manifest"),
        ({"group": "subfolder"}, "gives no image"),
        ({"group": {"pattern": "patient"}}, "gives no image"),
    ],
)
def test_invalid_settings_raise_input_error(make_snapshot, source, keys, message):
    write_files(source, make_class_files())
    with pytest.raises(InputError, match=message):
        make_snapshot(**keys)


def test_source_outside_allowed_locations_is_rejected(make_snapshot, source, tmp_path):
    write_files(source, make_class_files())
    private = write_files(tmp_path / "images-private", make_class_files(start=20))
    for outside in (private, source / ".." / private.name):
        with pytest.raises(InputError, match="outside the locations"):
            make_snapshot(outside, allowed_locations=[str(source)])
    (source / "disc/more").symlink_to(private / "disc")
    assert len(get_assignments(make_snapshot())) == 30
    with pytest.raises(InputError, match="outside the locations"):
        make_snapshot(allowed_locations=[str(source)])


@pytest.mark.parametrize("names", ["train test1", "val test", "a_train b_train a_test b_test"])
def test_split_names_are_rejected_as_class_names(make_snapshot, source, names):
    with pytest.raises(InputError, match="which are names of splits"):
        make_snapshot(write_files(source, make_class_files(*names.split())))


def test_empty_or_invalid_location_raises_input_error(make_snapshot, source):
    with pytest.raises(InputError, match="There are no files at"):
        make_snapshot(write_files(source, {".hidden": "?"}))
    with pytest.raises(InputError, match="Check the path"):
        make_snapshot(source / ("x" * 300))
