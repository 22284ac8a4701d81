import uuid

import pytest

from trainshed.common.errors import InputError
from trainshed.common.registry import Registry


@pytest.fixture
def create_registry(tmp_path, monkeypatch):
    def create(**modules):
        package = tmp_path / f"plugins_{uuid.uuid4().hex}"
        package.mkdir()
        (package / "__init__.py").write_text(
            "from collections import namedtuple\nEntry = namedtuple('Entry', 'name order')"
        )
        for name, source in modules.items():
            (package / f"{name}.py").write_text(f"from . import Entry\n{source}")
        monkeypatch.syspath_prepend(tmp_path)
        return Registry("codec", __import__(package.name).Entry, package.name)

    return create


def test_registry_discovers_each_entry_once_in_declared_order(create_registry):
    registry = create_registry(a="ZIP = Entry('zip', 2)", b="from .a import *; X = Entry('tar', 1)")

    assert registry.names == ("tar", "zip")
    assert [entry.order for entry in registry] == [1, 2]
    assert "zip" in registry


def test_unknown_name_lists_the_registered_names(create_registry):
    with pytest.raises(InputError, match="Unknown codec 'rar'; expected one of zip"):
        create_registry(a="ZIP = Entry('zip', 1)")["rar"]


def test_duplicate_name_is_rejected(create_registry):
    with pytest.raises(ValueError, match="redefines codec 'zip'"):
        list(create_registry(a="ZIP = Entry('zip', 1)", b="ZIP = Entry('zip', 2)"))
