import gzip
import hashlib
import io
import pickle
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from tests.modalities.image.factories import get_assignments, get_skip_reasons, write_files
from trainshed.common.errors import InputError, TrainshedError
from trainshed.modalities.image.readers import keras_datasets

X = np.random.default_rng(0).integers(0, 256, (50, 28, 28), np.uint8)
Y = np.arange(50, dtype=np.uint8) % 2


@pytest.fixture
def save_npz(tmp_path):
    def save_npz(x=X, y=Y, **overrides):
        arrays = {
            "x_train": x[:40],
            "y_train": y[:40],
            "x_test": x[40:],
            "y_test": y[40:],
        } | overrides
        np.savez(tmp_path / "set.npz", **{k: v for k, v in arrays.items() if v is not None})
        return tmp_path / "set.npz"

    return save_npz


def test_npz_preserves_pixels_labels_and_test_split(make_snapshot, save_npz):
    snapshot = make_snapshot(save_npz())
    assert snapshot.shape == (28, 28, 1)
    assert snapshot.summary.counts == {"train": 34, "validation": 6, "test": 10}
    assert get_assignments(snapshot)["x_test[3]"] == ("1", "test")
    rows = [40 + int(name[7:-1]) for name in snapshot.get_examples("test").inputs]
    assert np.array_equal(snapshot.get_pixels("test")[:], X[rows, :, :, None])


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X[..., None], "y": Y[:, None]},
        {"x": X / 255, "y": np.eye(2)[Y]},
        {"x": X.astype(np.int64), "y": Y.astype(float)},
        {"x": X.astype(np.uint16) * 257, "y": Y.astype(bytes)},
        {"x": np.asfortranarray(X), "y": Y.astype(str)},
    ],
)
def test_equivalent_dtypes_and_layouts_give_same_snapshot(make_snapshot, save_npz, arrays):
    assert make_snapshot(save_npz(**arrays), "other").id == make_snapshot(save_npz()).id


def test_training_duplicate_of_test_image_is_skipped(make_snapshot, save_npz):
    snapshot = make_snapshot(save_npz(x=np.concatenate([X[40:41], X[1:]])))
    assert get_skip_reasons(snapshot) == {
        "x_train[0]": "a duplicate of x_test[0], which is in the test split"
    }


def test_additional_size_is_resized_from_array(make_snapshot, save_npz):
    file = save_npz()
    assert make_snapshot(file).id == make_snapshot(file, sizes=[(56, 40)]).id
    assert make_snapshot(file, sizes=[(56, 40)]).get_pixels("test", (56, 40, 1)).shape == (
        10,
        56,
        40,
        1,
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": None}, "Expected x_train and y_train"),
        ({"y_test": None}, "y_test is missing"),
        ({"y_test": Y[:3]}, "10 images, but labels of shape"),
        ({"x": X.reshape(50, -1)}, "Expected a numeric array of shape"),
        ({"x": X / 127.5 - 1}, "Expected pixel values"),
        ({"x": X * np.nan}, "Expected pixel values"),
        ({"y": np.arange(50) + 0.5}, "problem_type: regression"),
        ({"y": np.full((50, 3), 2)}, "not one-hot"),
        ({"y": Y.astype(object)}, "dtype object"),
        ({"class_names": np.array(["a"])}, "label index 1 of x_train is outside `class_names`"),
    ],
)
def test_invalid_npz_raises_input_error(make_snapshot, save_npz, arrays, message):
    with pytest.raises(InputError, match=message):
        make_snapshot(save_npz(**arrays))


@pytest.fixture
def serve_file(tmp_path, monkeypatch):
    """Serve files from a local HTTP server in place of Keras's download URLs."""
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(keras_datasets, "DOWNLOADS", dict(keras_datasets.DOWNLOADS))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "web")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for name, download in keras_datasets.DOWNLOADS.items():
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            keras_datasets.DOWNLOADS[name] = download._replace(url=url)

        def serve_file(name, content):
            write_files(tmp_path / "web", {name: content})
            digest = hashlib.sha256(content).hexdigest()
            keras_datasets.DOWNLOADS[name] = keras_datasets.DOWNLOADS[name]._replace(sha256=digest)

        yield serve_file
        server.shutdown()


def test_mnist_is_downloaded_once_for_all_projects(make_snapshot, save_npz, serve_file, tmp_path):
    serve_file("mnist", save_npz().read_bytes())
    first = make_snapshot("keras:mnist")
    (tmp_path / "web/mnist").unlink()
    assert (
        make_snapshot("keras:mnist", "other").id == first.id == make_snapshot(save_npz(), "file").id
    )


def test_fashion_mnist_is_decoded_with_class_names(make_snapshot, serve_file):
    for part, rows in (("train", slice(40)), ("t10k", slice(40, 50))):
        serve_file(f"{part}-images-idx3", gzip.compress(bytes(16) + X[rows].tobytes()))
        serve_file(f"{part}-labels-idx1", gzip.compress(bytes(8) + Y[rows].tobytes()))
    assert get_assignments(make_snapshot("keras:fashion_mnist"))["x_test[1]"] == ("Trouser", "test")


def test_cifar10_is_converted_to_channels_last(make_snapshot, serve_file):
    images = np.random.default_rng(0).integers(0, 256, (50, 32, 32, 3), np.uint8)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, rows in (("data_batch_1", slice(40)), ("test_batch", slice(40, 50))):
            planes = images[rows].transpose(0, 3, 1, 2).reshape(-1, 3072)
            content = pickle.dumps({b"data": planes, b"labels": Y[rows].tolist()})
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    serve_file("cifar10", buffer.getvalue())
    snapshot = make_snapshot("keras:cifar10")
    assert snapshot.classes == ("airplane", "automobile")
    rows = [40 + int(name[7:-1]) for name in snapshot.get_examples("test").inputs]
    assert np.array_equal(snapshot.get_pixels("test")[:], images[rows])


def test_checksum_mismatch_is_rejected_and_keras_cache_is_used(
    make_snapshot, save_npz, serve_file, tmp_path
):
    write_files(tmp_path / "web", {"mnist": b"a proxy's error page"})
    with pytest.raises(TrainshedError, match=r"SHA-256.*put it at .*datasets/mnist\.npz"):
        make_snapshot("keras:mnist")
    write_files(tmp_path / "keras", {"datasets/mnist.npz": save_npz().read_bytes()})
    assert make_snapshot("keras:mnist").summary.counts["test"] == 10


def test_unknown_keras_dataset_error_lists_valid_names(make_snapshot):
    with pytest.raises(InputError, match="keras:mnist, keras:fashion_mnist, keras:cifar10"):
        make_snapshot("keras:imagenet")


def test_snapshot_id_is_stable_across_machines_and_versions(make_snapshot, save_npz):
    """The id covers contents, labels, splits and groups. If it changes, so do initial splits."""
    images = np.random.RandomState(0).randint(0, 256, (50, 28, 28)).astype(np.uint8)
    assert make_snapshot(save_npz(x=images)).id == "d685ae53051e327d"


def test_each_array_is_scaled_independently_and_overshoot_is_clipped(make_snapshot, save_npz):
    scaled = X[40:] / 255
    scaled[X[40:] == 255] = 1.02
    assert (
        make_snapshot(save_npz(x=X.astype(np.float16), x_test=scaled), "other").id
        == make_snapshot(save_npz()).id
    )
