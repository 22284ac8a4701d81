import zipfile

import pytest

from tests.modalities.image.factories import make_class_files, write_files
from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS, UNASSIGNED
from trainshed.modalities.image.readers.layout import DirectoryLayout


def describe_layout(paths, **keys):
    """Return each path's `class` or `class:split`, `-` if it is unused, and the finding kinds."""
    names = [path if "." in path else f"{path}/1.png" for path in paths.split()]
    layout = DirectoryLayout(names, DataSettings(data="images", **keys))
    included = list(filter(layout.includes, names))
    labels = {
        name: item.label + (f":{SPLITS[item.split]}" if item.split != UNASSIGNED else "")
        for name, item in zip(included, layout.annotate(included), strict=True)
        if item
    }
    kinds = {finding.kind for finding in layout.list_findings()}
    return " ".join(labels.get(name, "-") for name in names), kinds


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("a b test", "a b -"),
        ("set/a set/b set/unlabeled", "a b -"),
        ("a b a_b/a a_b/b", "a b - -"),
        ("images/a images/b segmentations/a segmentations/b", "a b - -"),
        ("a/images a/masks b/images b/masks", "a - b -"),
        ("a a/masks b b/masks", "a - b -"),
        ("a/1.png a/1_mask.png b/1.jpg", "a - b"),
        ("images/a images/b figures", "a b -"),
        ("train/train/a train/train/b test/test", "a:train b:train -"),
        ("train/a/images train/b/images val/images test/unknown", "a:train b:train - -"),
    ],
)
def test_directories_that_are_not_classes_are_excluded_and_reported(paths, expected):
    assert describe_layout(paths) == (expected, {"excluded_directory"})


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("part_1/a part_1/b part_2/a part_2/b", "a b a b"),
        ("a b test/a test/b", "a:train b:train a:test b:test"),
        ("train/images/a train/images/b test/images/a", "a:train b:train a:test"),
        ("mask no_mask", "mask no_mask"),
        ("train/mask train/no_mask test/mask", "mask:train no_mask:train mask:test"),
        ("bus train mask valid invalid", "bus train mask valid invalid"),
        ("a/rex a/tom b/bob b/sam", "a a b b"),
    ],
)
def test_unambiguous_layout_has_no_finding(paths, expected):
    assert describe_layout(paths) == (expected, set())


@pytest.mark.parametrize(
    ("paths", "level", "expected"),
    [
        ("north/a north/b south/a south/b", 2, "a b a b"),
        ("north/a north/b south/a south/b", 1, "north north south south"),
        ("x/train/a x/test/b y/train/a y/test/c", 3, "a:train b:test a:train c:test"),
        ("pets/a pets/b pets/c pets/d samples", 2, "a b c d -"),
        ("part1 part2", 1, "part1 part2"),
    ],
)
def test_ambiguous_layout_is_reported_until_class_level_is_set(paths, level, expected):
    assert describe_layout(paths)[1] == {"ambiguous_layout"}
    assert describe_layout(paths, class_level=level) == (expected, set())


def test_parts_of_one_set_are_not_classes(make_snapshot, source):
    write_files(source, make_class_files("images_part_1", "images_part_2"))
    with pytest.raises(InputError, match=r"parts of one set.*`class_level`"):
        make_snapshot()
    assert len(make_snapshot(class_level=1).classes) == 2


def test_zip_names_are_decoded_with_encoding(make_snapshot, tmp_path):
    file = tmp_path / "pets.zip"
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in make_class_files("XXXX", "dog").items():
            archive.writestr(name, content)
    file.write_bytes(file.read_bytes().replace(b"XXXX/", "여우/".encode("cp949")))
    assert "name_encoding" in {finding.kind for finding in make_snapshot(file).summary.findings}
    assert make_snapshot(file, encoding="cp949").classes == ("dog", "여우")
