"""Contract tests for the filesystem store and for real S3 servers."""

import hashlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from tests.support.servers import Minio, find_free_port
from trainshed.common.errors import InputError, TrainshedError
from trainshed.storage import open_store, s3_client
from trainshed.storage.conformance import check_conditional_writes


@pytest.fixture
def store(store_location):
    return open_store(store_location)


@pytest.mark.parametrize("key", ["a", "deep/er/b.txt", "é 猫/+%41?#&.png"])
def test_write_overwrite_and_delete(store, store_location, key):
    store.write(key, b"one")
    first = store.get_entry(key)
    store.write(key, b"other")
    assert store.read(key) == b"other"
    assert (store.get_entry(key).key, store.get_entry(key).size) == (key, 5)
    assert store.get_entry(key).revision != first.revision
    assert store.get_url(key) == f"{store_location}/{key}"
    store.delete(key)
    store.delete(key)
    assert not store.exists(key)
    assert list(store.list()) == []


@pytest.mark.parametrize("method", ["read", "get_local_path"])
def test_missing_key_raises_file_not_found(store, method):
    with pytest.raises(FileNotFoundError):
        getattr(store, method)("missing")


def test_concurrent_create_succeeds_exactly_once(store):
    with ThreadPoolExecutor(8) as pool:
        for key in "abcde":
            created = list(pool.map(store.create, [key] * 8, [bytes([n]) for n in range(8)]))
            assert created.count(True) == 1
            assert store.read(key) == bytes([created.index(True)])
    assert [entry.key for entry in store.list()] == list("abcde")


def test_list_paginates_in_key_order(store):
    keys = [f"many/{number}" for number in range(1003)] + ["many/1-a/b", "many/1.txt"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: store.write(key, b""), [*keys, "many-more/a"]))
    assert [entry.key for entry in store.list("many")] == sorted(keys)
    assert list(store.list("nothing")) == []
    assert not store.exists("many")


@pytest.mark.parametrize("method", ["upload", "move_file"])
def test_large_file_round_trips_with_checksum(store, tmp_path, method):
    content, file = bytes(range(256)) * 40_000, tmp_path / "large"
    file.write_bytes(content)
    getattr(store, method)("model", file)
    assert file.exists() == (method == "upload")
    assert (
        store.get_verified_path("model", hashlib.sha256(content).hexdigest()).read_bytes()
        == content
    )
    with pytest.raises(TrainshedError, match="is damaged"):
        store.get_verified_path("model", hashlib.sha256(b"other").hexdigest())
    assert store.has_checksum("model", hashlib.sha256(content).hexdigest())
    assert not store.has_checksum("model", "other") and not store.has_checksum("missing", "other")


@pytest.mark.parametrize("key", ["../beside", "a/../../beside"])
def test_filesystem_store_rejects_path_traversal(tmp_path, key):
    with pytest.raises(ValueError, match="outside the store root"):
        open_store(str(tmp_path / "store")).write(key, b"")


def test_read_passes_content_length_to_size_check(s3_location):
    store, sizes = open_store(s3_location), []
    store.write("a.png", b"content")
    assert store.read("a.png", sizes.append) == b"content"
    assert sizes == [7]


def test_create_retries_conditional_request_conflict(s3_location):
    """Inject the error, because only Amazon S3 returns it."""
    store, conflicts = open_store(s3_location), ["a", "b"]

    def raise_conflict(**_):
        if conflicts and conflicts.pop():
            raise ClientError({"Error": {"Code": "ConditionalRequestConflict"}}, "PutObject")

    store.client.meta.events.register("before-call.s3.PutObject", raise_conflict)
    assert store.create("key", b"first")
    conflicts.append("c")
    assert not store.create("key", b"second")
    assert (store.read("key"), conflicts) == (b"first", [])


@pytest.mark.parametrize(
    ("name", "value"),
    [("AWS_ENDPOINT_URL", "minio:9000"), ("AWS_PROFILE", "nobody"), ("AWS_MAX_ATTEMPTS", "many")],
)
def test_invalid_aws_variable_raises_input_error(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"{value}.*Check the AWS_"):
        open_store("s3://bucket")


def test_invalid_bucket_or_credentials_raise_input_error(s3_location, monkeypatch):
    for location, message in (("s3://no-such-bucket", "NoSuchBucket"), ("s3://", "s3://bucket")):
        with pytest.raises(InputError, match=message):
            list(open_store(location).list())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(InputError, match="SignatureDoesNotMatch") as failure:
        open_store(s3_location).read("a")
    assert "not-the-secret" not in str(failure.value)
    with pytest.raises(InputError, match="Check AWS_ACCESS_KEY_ID"):
        open_store(s3_location).upload("a", Path(__file__))
    with pytest.raises(InputError, match="s3:ListBucket"):
        open_store(s3_location).exists("a")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match="Set AWS_ACCESS_KEY_ID"):
        open_store(s3_location).read("a")


def test_connection_failure_is_retryable(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(TrainshedError, match="s3://bucket/a: Could not connect") as failure:
        open_store("s3://bucket").read("a")
    assert not isinstance(failure.value, InputError)


def test_outage_is_retried_by_time_only_after_a_response(monkeypatch):
    monkeypatch.setattr(s3_client, "MAX_RETRY_INTERVAL_SECONDS", 0.2)
    with Minio() as server:
        location = server.create_location(monkeypatch)
        store = open_store(location)
        store.write("a", b"before")
        server.stop()
        start_time = time.monotonic()
        with pytest.raises(TrainshedError, match="Could not connect"):
            open_store(location).read("a")
        assert time.monotonic() - start_time < s3_client.OUTAGE_TIMEOUT_SECONDS / 2
        with monkeypatch.context() as patch, pytest.raises(TrainshedError, match="Could not"):
            patch.setattr(s3_client, "OUTAGE_TIMEOUT_SECONDS", 0)
            store.read("a")

        restart = threading.Timer(3, server.start)  # botocore's own retries take under 2 s
        restart.start()
        try:
            store.write("a", b"after")
        finally:
            restart.join()
        assert store.read("a") == b"after"


def test_prefixed_variables_take_precedence(minio, monkeypatch):
    for name, value in minio.variables.items():
        monkeypatch.setenv(f"TRAINSHED_{name}", value)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-identity")
    assert open_store(f"s3://{minio.create_bucket()}").create("a", b"content")


@pytest.mark.parametrize("method", ["write", "create", "upload"])
def test_rejected_checksum_names_the_setting_that_disables_it(minio, monkeypatch, method):
    """Inject the error, which Google Cloud Storage returns."""
    location = minio.create_location(monkeypatch)

    def reject_checksum(request, **_):
        if any("checksum" in name.lower() for name in request.headers):
            raise ClientError({"Error": {"Code": "SignatureDoesNotMatch"}}, "PutObject")

    def write_key():
        store = open_store(location)
        store.client.meta.events.register("request-created.s3.PutObject", reject_checksum)
        getattr(store, method)("a", Path(__file__) if method == "upload" else b"content")

    with pytest.raises(InputError, match="AWS_REQUEST_CHECKSUM_CALCULATION=when_required"):
        write_key()
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    write_key()
    assert open_store(location).exists("a")


def test_conformance_check_detects_ignored_precondition(s3_location):
    store = open_store(s3_location)
    check_conditional_writes(store)

    def remove_precondition(params, **_):
        del params["IfNoneMatch"]

    store.client.meta.events.register("provide-client-params.s3.PutObject", remove_precondition)
    with pytest.raises(InputError, match="ignores conditional writes"):
        check_conditional_writes(store)
    assert list(store.list()) == []


@pytest.mark.parametrize("key", ["shard", "runs/shard"])
def test_write_to_read_only_directory_names_the_store(tmp_path, key):
    store, user_id = open_store(str(tmp_path)), os.geteuid()
    tmp_path.chmod(0o555)
    os.seteuid(user_id or 65534)  # root ignores permissions
    try:
        with pytest.raises(TrainshedError, match=r"^The store at .*denied.*STORE\.$") as raised:
            store.write(key, b"")
    finally:
        os.seteuid(user_id)
        tmp_path.chmod(0o700)
    assert raised.value.strerror == "Permission denied"
