"""Download Keras's built-in data sets once and cache them in the store as `.npz` files."""

import gzip
import hashlib
import io
import os
import pickle
import tarfile
import urllib.request
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tenacity

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.progress import log_progress
from trainshed.storage import Store

KERAS_DATASETS_URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets"


class DownloadSpec(NamedTuple):
    url: str
    cache_path: str
    """Path relative to Keras's `datasets` cache directory."""
    sha256: str | None = None
    """The checksum that Keras publishes, if any."""


DOWNLOADS = {
    "mnist": DownloadSpec(
        f"{KERAS_DATASETS_URL}/mnist.npz",
        "mnist.npz",
        "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
    ),
    "cifar10": DownloadSpec(
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "cifar-10-batches-py-target_archive",
        "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    ),
    **{
        name: DownloadSpec(
            f"{KERAS_DATASETS_URL}/{name}-ubyte.gz", f"fashion-mnist/{name}-ubyte.gz"
        )
        for part in ("train", "t10k")
        for name in (f"{part}-images-idx3", f"{part}-labels-idx1")
    },
}
FASHION_MNIST_CLASSES = (
    "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
)
CIFAR10_CLASSES = "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck"


def fetch_keras_dataset(store: Store, location: str) -> Path:
    """Return the local path of the `.npz` file for `keras:NAME`, downloading it on first use."""
    name = location.removeprefix("keras:")
    if name not in DATASET_LOADERS:
        raise InputError(
            f"Unknown data set {location}. Choose from keras:{', keras:'.join(DATASET_LOADERS)}."
        )
    key = f"datasets/{name}.npz"
    if not store.exists(key):
        try:
            arrays = DATASET_LOADERS[name]()
        except (OSError, HTTPException) as error:
            raise TrainshedError(
                f"{location} download failed ({error}). Without internet access, put it at "
                f"{store.get_url(key)}, in Keras's layout."
            ) from error
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        store.write(key, buffer.getvalue())
    return store.get_local_path(key)


def _load_mnist() -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(_read_or_download_file("mnist"))))


def _load_fashion_mnist() -> dict[str, np.ndarray]:
    def read_idx(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress(_read_or_download_file(name)), np.uint8, offset=header_bytes
        )

    arrays = {"class_names": np.array(FASHION_MNIST_CLASSES.split(","))}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        arrays[f"x_{split}"] = read_idx(f"{prefix}-images-idx3", 16).reshape(-1, 28, 28)
        arrays[f"y_{split}"] = read_idx(f"{prefix}-labels-idx1", 8)
    return arrays


def _load_cifar10() -> dict[str, np.ndarray]:
    content = _verify_checksum(
        _read_or_download_file("cifar10"), DOWNLOADS["cifar10"]
    )  # verify cached pickles too
    batches: dict[str, dict] = {}
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        for member in tar:
            if "_batch" in member.name and (stream := tar.extractfile(member)):
                batches[Path(member.name).name] = pickle.load(stream, encoding="bytes")
    arrays = {"class_names": np.array(CIFAR10_CLASSES.split(","))}
    for split, prefix in (("train", "data"), ("test", "test")):
        split_batches = [batches[name] for name in sorted(batches) if name.startswith(prefix)]
        planes = np.concatenate([batch[b"data"] for batch in split_batches]).reshape(-1, 3, 32, 32)
        arrays[f"x_{split}"] = planes.transpose(0, 2, 3, 1)
        arrays[f"y_{split}"] = np.concatenate([batch[b"labels"] for batch in split_batches])
    return arrays


DATASET_LOADERS: dict[str, Callable[[], dict[str, np.ndarray]]] = {
    "mnist": _load_mnist,
    "fashion_mnist": _load_fashion_mnist,
    "cifar10": _load_cifar10,
}


def _read_or_download_file(name: str) -> bytes:
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    cached = home / "datasets" / DOWNLOADS[name].cache_path
    return cached.read_bytes() if cached.is_file() else _download_file(DOWNLOADS[name])


@tenacity.retry(stop=tenacity.stop_after_attempt(3), wait=tenacity.wait_fixed(0.5), reraise=True)
def _download_file(download: DownloadSpec) -> bytes:
    log_progress(f"Downloading {download.url}")
    with urllib.request.urlopen(download.url, timeout=30) as response:
        return _verify_checksum(response.read(), download)


def _verify_checksum(content: bytes, download: DownloadSpec) -> bytes:
    if download.sha256 not in (None, hashlib.sha256(content).hexdigest()):
        raise OSError(f"the copy of {download.url} does not have the expected SHA-256")
    return content
