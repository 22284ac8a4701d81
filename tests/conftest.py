"""Fixtures for every test. No test sees the developer's own cloud or Trainshed settings."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.servers import Minio, Postgres, SeaweedFS, find_free_port

SERVER_NAMES = {"minio", "postgres", "s3", "seaweedfs"}
# Tests in these directories fit Keras models or start Python processes. Slowest first.
INTEGRATION_DIRECTORIES = ("jobs", "airflow", "cli", "released", "install", "dashboard", "cluster")
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="omit server, Keras and other slow tests")


def pytest_configure(config):
    if config.option.quick:
        config.option.markexpr = "not (cluster or integration or server or simulation or slow)"
        # Collecting these would import Keras and Airflow, which takes seconds.
        config.option.ignore = [Path(__file__).with_name(name) for name in INTEGRATION_DIRECTORIES]
    if hasattr(config, "workerinput"):  # an xdist worker has one core
        os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, "1"))
    # Fixtures must stop their servers. And a shell's `&` has SIGINT ignored, in our children too.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    for name in list(os.environ):
        if name.startswith(("AWS_", "AIRFLOW", "TRAINSHED_")):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ACCESS_KEY_ID="unset",
        AWS_SECRET_ACCESS_KEY="unset",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{find_free_port()}",
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    """Add the markers that `--quick` excludes, and schedule integration tests first."""
    for item in items:
        if uses_server(item):
            item.add_marker("server")
        if get_directory_rank(item) < len(INTEGRATION_DIRECTORIES):
            item.add_marker("integration")
    items.sort(key=get_directory_rank)


def uses_server(item):
    """Check parameters too, since a parametrised fixture requests its server at run time."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    words = [word for value in parameters if isinstance(value, str) for word in value.split()]
    return not SERVER_NAMES.isdisjoint([*item.fixturenames, *words])


def get_directory_rank(item):
    directory = item.path.relative_to(Path(__file__).parent).parts[0]
    return (*INTEGRATION_DIRECTORIES, directory).index(directory)


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter.stats.get("skipped"):
        reporter.write_line("\nIn CI a skipped test is a failure.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    with SeaweedFS() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def s3_location(minio, monkeypatch):
    return minio.create_location(monkeypatch)


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()


@pytest.fixture(params=["folder", "s3"])
def store_location(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3_location")
    return str(tmp_path / "store")


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path / 'records.db'}"
