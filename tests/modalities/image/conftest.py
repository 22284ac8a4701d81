import pytest

from trainshed.config.data import DataSettings
from trainshed.datasets.io import files
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.storage import open_store


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def make_snapshot(store, source):
    """Return a snapshot factory, by default for `source`. Extra keywords are project-file keys."""

    def take(data=source, project="test", sizes=(), shapes=(), allowed_locations=None, **keys):
        settings = DataSettings(data=str(data), **keys)
        return take_snapshot(
            store,
            project,
            settings,
            sizes=sizes,
            shapes=shapes,
            allowed_locations=allowed_locations,
        )

    return take


@pytest.fixture
def fetched_names(monkeypatch):
    """The names of the files that are read, from disk or S3."""
    names = []
    for directory_class in (files.LocalDirectory, files.S3Directory):

        def read(self, name, original=directory_class.read_bytes):
            names.append(name)
            return original(self, name)

        monkeypatch.setattr(directory_class, "read_bytes", read)
    return names
