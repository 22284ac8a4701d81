"""Packaging of custom model code from the project directory."""

import zipfile

import pytest

from trainshed.common.errors import InputError
from trainshed.project.code_archive import get_code_key, store_code
from trainshed.project.definition import create_one_off_project
from trainshed.project.overrides import Overrides
from trainshed.storage import open_store


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


def test_code_hash_covers_only_imported_files(store, tmp_path):
    (tmp_path / "mine.py").write_text("import json, keras\ndef net():\n    from blocks import a")
    (tmp_path / "blocks.py").write_bytes(b"\xef\xbb\xbfimport mine\r\na = 1\r\n")
    (tmp_path / "secrets_of_mine.py").write_text("")
    first = store_code(store, "p", tmp_path, "mine")

    (tmp_path / "secrets_of_mine.py").write_text("changed = True")
    (tmp_path / "mine.py").touch()
    assert store_code(store, "p", tmp_path, "mine") == first
    stored = zipfile.ZipFile(store.get_local_path(get_code_key("p", first)))
    assert stored.namelist() == ["blocks.py", "mine.py"]

    (tmp_path / "blocks.py").write_text("a = 2")
    assert store_code(store, "p", tmp_path, "mine") != first


def test_code_hash_covers_data_files_named_by_literals(store, tmp_path):
    weights = tmp_path / "base.weights.h5"
    (tmp_path / "mine.py").write_text(f"PATH, TEXT = {str(weights)!r}, '\\0' + {'x' * 5000!r}")
    hashes = []
    for content in ("first", "second", "first"):
        weights.write_text(content)
        hashes.append(store_code(store, "p", tmp_path, "mine"))
    assert hashes[0] == hashes[2] != hashes[1]


def test_store_code_does_not_execute_module(store, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    store_code(store, "p", tmp_path, "mine")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("module", "source", "message"),
    [
        ("other", "", r"other\.py: No such file .* in the project file's directory"),
        ("mine", "\ndef net(:", r"mine\.py, line 2"),
        ("mine", "#" * 1_000_001, "larger than 1 MB"),
        ("mine", "from parts.nets import a", "imports from the package parts"),
        ("random", "", "shadows a standard library module"),
    ],
    ids=["missing", "syntax", "large", "package", "stdlib"],
)
def test_store_code_rejects_invalid_module(module, source, message, store, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/nets.py").touch()
    with pytest.raises(InputError, match=message):
        store_code(store, "p", tmp_path, module)


def test_custom_model_requires_project_file(store):
    assert "model" not in Overrides.model_fields
    with pytest.raises(InputError, match="custom `model` in the project file"):
        Overrides(recipes=("own",)).apply_to(create_one_off_project("p", "d"))
    with pytest.raises(InputError, match="only a project file"):
        store_code(store, "p", create_one_off_project("p", "d").directory, "mine")
