import pytest

from tests.pipeline.harness import PipelineHarness
from trainshed.database.connection import Database
from trainshed.database.context import StorageContext
from trainshed.storage import open_store


@pytest.fixture(params=["directory and sqlite", "s3 and postgres"])
def context(request, tmp_path):
    store, database = str(tmp_path / "store"), f"sqlite:///{tmp_path / 'records.db'}"
    if request.param == "s3 and postgres":
        store, database = map(request.getfixturevalue, ("s3_location", "postgres_url"))
    records = Database(database)
    records.ensure_schema()
    return StorageContext(open_store(store), records)


@pytest.fixture
def pipeline(context, tmp_path, monkeypatch):
    return PipelineHarness(context, tmp_path, monkeypatch)
