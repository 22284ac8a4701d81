"""Test S3 sources against a real MinIO server."""

import io
import threading
import urllib.error
import urllib.request
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.modalities.image.factories import get_assignments, make_class_files, write_files
from trainshed.common.concurrency import map_in_threads
from trainshed.common.errors import InputError, TrainshedError
from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.storage import open_store

FILES = make_class_files("disc", "é +%")


def upload_files(location, files):
    store = open_store(location)
    list(map_in_threads(lambda name: store.write(name, files[name]), files, 4))
    return location


def test_s3_sources_give_same_snapshot_as_local_directory(make_snapshot, source, s3_location):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, content in FILES.items():
            packed.writestr(name, content)
    manifest = "path,label\n" + "".join(f"pets/{name},{name.split('/')[0]}\n" for name in FILES)
    upload_files(f"{s3_location}/pets", FILES)
    upload_files(
        s3_location, {"a.zip": archive.getvalue(), "a.csv": manifest.encode(), "pets2/x/0": b""}
    )
    expected = make_snapshot(write_files(source, FILES)).id
    for index, name in enumerate(("pets", "pets/", "a.zip", "a.csv")):
        assert make_snapshot(f"{s3_location}/{name}", f"p{index}").id == expected


def test_directory_marker_objects_are_ignored(make_snapshot, s3_location):
    markers = dict.fromkeys(("pets/", "pets/disc/", "pets/disc_$folder$"), b"")
    upload_files(
        s3_location, markers | {f"pets/{name}": content for name, content in FILES.items()}
    )
    summary = make_snapshot(f"{s3_location}/pets").summary
    assert (sum(summary.counts.values()), summary.skipped, summary.ignored) == (20, [], [])


def test_s3_store_downloads_only_new_files(s3_location, fetched_names):
    def take_s3_snapshot():
        settings = DataSettings(data=f"{s3_location}/images")
        return take_snapshot(open_store(f"{s3_location}/store"), "test", settings)

    upload_files(f"{s3_location}/images", FILES)
    first = take_s3_snapshot()
    fetched_names.clear()
    assert np.array_equal(take_s3_snapshot().get_pixels("test")[:], first.get_pixels("test")[:])
    assert fetched_names == []
    upload_files(f"{s3_location}/images", make_class_files("disc", count=1, start=10))
    assert len(get_assignments(take_s3_snapshot())) == 21
    assert fetched_names == ["disc/10.png"]


@pytest.fixture
def injected_faults(minio, s3_location, monkeypatch):
    """Proxy MinIO. Each fault appended to the list breaks one download of disc/3.png."""
    faults, opener = [], urllib.request.build_opener(urllib.request.ProxyHandler({}))
    upload_files(s3_location, FILES)

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            request = urllib.request.Request(minio.endpoint + self.path, None, dict(self.headers))
            fault = faults.pop() if faults and self.path.endswith("disc/3.png") else None
            with opener.open(request) as response:
                content = b"" if fault == "refused" else response.read()
            self.send_response(503 if fault == "refused" else 200)
            self.send_header("Content-Length", str(len(content)))
            if fault != "refused" and (crc32 := response.headers["x-amz-checksum-crc32"]):
                self.send_header("x-amz-checksum-crc32", crc32)
            self.end_headers()
            self.wfile.write({"cut": content[:100], "garbled": content[::-1]}.get(fault, content))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
        yield faults
        proxy.shutdown()


@pytest.mark.parametrize("fault", ["cut", "garbled", "refused"])
def test_failed_download_is_retried_then_raises_and_is_not_cached(
    make_snapshot, s3_location, injected_faults, fault
):
    injected_faults += [fault] * 20
    with pytest.raises(TrainshedError, match=r"disc/3\.png") as failure:
        make_snapshot(f"{s3_location}/")
    assert not isinstance(failure.value, InputError)
    injected_faults[:] = [fault]
    assert len(get_assignments(make_snapshot(f"{s3_location}/"))) == 20
    assert injected_faults == []
