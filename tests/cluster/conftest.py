"""with-cluster.sh supplies the cluster and the images."""

import os

import pytest

from tests.cluster.installation import connect_to_test_cluster, start_platform
from tests.support.servers import Minio, Postgres


@pytest.fixture(scope="session")
def core_api():
    return connect_to_test_cluster()


@pytest.fixture(scope="session")
def minio(core_api):
    with Minio(os.environ["CLUSTER_HOST"]) as server:
        yield server


@pytest.fixture(scope="session")
def postgres(core_api):
    with Postgres(os.environ["CLUSTER_HOST"]) as server:
        yield server


@pytest.fixture(scope="module")
def platform(core_api, minio, postgres, tmp_path_factory):
    with start_platform(core_api, minio, postgres, tmp_path_factory.mktemp("platform")) as platform:
        yield platform
