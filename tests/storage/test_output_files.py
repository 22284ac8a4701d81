from dataclasses import replace

import pytest

from trainshed.common.errors import InputError
from trainshed.storage import open_store
from trainshed.storage.output_files import OutputFile


@pytest.fixture
def directory(store_location):
    return open_store(f"{store_location}/user")


@pytest.fixture
def output(directory, tmp_path):
    return OutputFile(open_store(str(tmp_path / "receipts")), "pets", directory.get_url("a.csv"))


def test_only_an_unmodified_output_is_replaced(output, directory):
    for content in (b"first", b"second"):
        output.write(content)
    assert len(list(output.store.list())) == 1

    for content in (b"SECOND", b"the user's labels"):
        directory.write("a.csv", content)
        with pytest.raises(InputError, match="--overwrite"):
            output.write(b"third")
        assert directory.read("a.csv") == content

    replace(output, overwrite=True).write(b"third")
    output.write(b"fourth")
    assert directory.read("a.csv") == b"fourth"


def test_other_projects_output_can_be_protected(output):
    output.write(b"first")
    replace(output, project="birds").check_replaceable()
    with pytest.raises(InputError, match="not written by project 'birds'"):
        replace(output, project="birds", require_same_project=True).check_replaceable()
