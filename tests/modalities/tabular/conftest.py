import pytest

from tests.modalities.tabular.factories import write_table_file
from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.storage import open_store


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.fixture
def create_snapshot(store, tmp_path):
    """Take a snapshot of rows, of CSV text, of a {file name: content} dict, or of `data=`."""

    def create_snapshot(content=None, project="test", allowed_locations=None, **options):
        if isinstance(content, dict):
            options["data"] = [
                str(write_table_file(tmp_path / name, file_content))
                for name, file_content in content.items()
            ]
        elif content is not None:
            options["data"] = str(write_table_file(tmp_path / "birds.csv", content))
        settings = DataSettings(**{"label": "kind"} | options)
        return take_snapshot(store, project, settings, allowed_locations=allowed_locations)

    return create_snapshot
