"""Parametrise the store tests over two S3 servers; other tests use one."""

import pytest

S3_SERVERS = ["minio", "seaweedfs"]


@pytest.fixture(params=S3_SERVERS)
def s3_location(request, monkeypatch):
    return request.getfixturevalue(request.param).create_location(monkeypatch)


@pytest.fixture(params=["folder", *S3_SERVERS])
def store_location(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return str(tmp_path / "store")
    return request.getfixturevalue(request.param).create_location(monkeypatch)
