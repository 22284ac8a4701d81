import pytest

from tests.images import write_shapes
from tests.jobs.helpers import create_snapshot
from trainshed.storage import open_store


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    return open_store(str(tmp_path_factory.mktemp("store")))


@pytest.fixture(scope="package")
def shapes(store, tmp_path_factory):
    directory = write_shapes(tmp_path_factory.mktemp("shapes"), ("disc", "ring", "square"), size=24)
    return create_snapshot(store, "shapes", directory)
