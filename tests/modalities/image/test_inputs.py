import pytest

from tests.modalities.image.factories import write_files
from trainshed.common.errors import InputError
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.datasets.io.locations import check_location_allowed
from trainshed.modalities.image.inputs import create_input_reader, list_inputs
from trainshed.storage import open_store


def test_list_inputs_is_sorted_and_skips_system_files(store_location):
    store = open_store(store_location)
    for name in ("b/2.png", "a +%é.png", ".DS_Store", "__MACOSX/a.png", "b/Thumbs.db"):
        store.write(name, name.encode())
    actual = [(file.name, file.read().decode()) for file in list_inputs(store_location)]
    assert actual == [("a +%é.png", "a +%é.png"), ("b/2.png", "b/2.png")]
    with pytest.raises(UnreadableImageError, match="no such file"):
        create_input_reader(store_location)("gone.png")


def test_list_inputs_accepts_single_file(store_location):
    open_store(store_location).write("b/2.png", b"2")
    [file] = list_inputs(f"{store_location}/b/2.png")
    assert create_input_reader(f"{store_location}/b/2.png")(file.name) == file.read() == b"2"


def test_empty_location_is_rejected(store_location):
    with pytest.raises(InputError, match=r"does not exist|contains no files"):
        list(list_inputs(store_location))


def test_symlink_created_after_listing_cannot_escape_allowed_locations(tmp_path):
    write_files(tmp_path, {"open/a": b"a", "private": b"secret"})
    read = create_input_reader(str(tmp_path / "open"), [str(tmp_path / "open")])
    (tmp_path / "open/b").symlink_to(tmp_path / "private")
    with pytest.raises(UnreadableImageError, match="outside"):
        read("b")


@pytest.mark.parametrize("location", ["s3://b/photos2", "s3://b/photos/../x", "s3://b", "/photos"])
def test_allowed_prefix_permits_only_descendants(location):
    check_location_allowed("s3://b/photos/cats/", ["s3://b/photos/"])
    with pytest.raises(InputError, match="TRAINSHED_DATA_LOCATIONS"):
        check_location_allowed(location, ["s3://b/photos/"])


@pytest.mark.parametrize("root", ["postgresql://ann@db/shop", "airflow://shop"])
def test_allowed_database_url_must_match_exactly(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_location_allowed(root, [str(tmp_path), root])
    for location, allowed in [
        (root, str(tmp_path)),
        (f"{root}/other", root),
        (f"{root}/?host=other", root),
        (f"{root}2/../shop", root),
        (str(tmp_path / root), root),
    ]:
        with pytest.raises(InputError, match="TRAINSHED_DATA_LOCATIONS"):
            check_location_allowed(location, [allowed])
