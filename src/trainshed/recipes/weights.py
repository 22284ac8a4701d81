"""Pretrained weights: fetched once, then read from the store, so later pods need no internet."""

import hashlib
import json
import re
from pathlib import Path

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.progress import log_progress
from trainshed.recipes.backbones import PINS, get_backbone, parse_architecture
from trainshed.storage import Store
from trainshed.storage.base import compute_file_sha256

FILE_NAME = "model.safetensors"
# The original classifiers are unused, and make up 90% of VGG16.
CLASSIFIERS = ("classifier.", "fc.", "head.fc.", "pre_logits.")
# An extra tensor of shape (2, 3): each channel's input mean and standard deviation. Pinned
# backbones omit it, and use ImageNet's.
INPUT_STATISTICS = "input_statistics"


def get_revision(store: Store, backbone: str) -> str | None:
    """The SHA-256 of the stored weights, or None until they have been fetched."""
    try:
        revision = store.read(_get_key(backbone, "revision"))
    except FileNotFoundError:
        return None
    return revision.decode() if re.fullmatch(rb"[0-9a-f]{64}", revision) else None


def fetch_weights(store: Store, backbone: str) -> str:
    """Put the weights in the store unless they are there, and return their revision."""
    stored_revision = get_revision(store, backbone)
    if stored_revision and store.exists(_get_key(backbone, f"{stored_revision}.safetensors")):
        return stored_revision

    import numpy as np
    from safetensors import safe_open
    from safetensors.numpy import save

    repository = get_backbone(backbone).repository
    if repository in PINS:
        tensors, path = {}, _download_verified(backbone)
    else:
        tensors = {INPUT_STATISTICS: np.array(_download_input_statistics(backbone), np.float64)}
        path = _download(backbone, FILE_NAME)
    with safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if not name.startswith(CLASSIFIERS)]  # noqa: SIM118
        content = save(tensors | {name: file.get_tensor(name) for name in names})
    return _write_weights(store, backbone, content)


def copy_stored_weights(source: Store, target: Store, backbone: str) -> None:
    """Does nothing if `source` has no weights for `backbone`."""
    if get_revision(source, backbone):
        _write_weights(target, backbone, fetch_weights_file(source, backbone).read_bytes())


def _write_weights(store: Store, backbone: str, content: bytes) -> str:
    digest = hashlib.sha256(content).hexdigest()
    store.write(_get_key(backbone, f"{digest}.safetensors"), content)
    if not store.create(_get_key(backbone, "revision"), digest.encode()):
        revision = get_revision(store, backbone)
        if revision and store.exists(_get_key(backbone, f"{revision}.safetensors")):
            return revision  # a racing job came first
        store.write(_get_key(backbone, "revision"), digest.encode())
    return digest


def fetch_weights_file(store: Store, backbone: str) -> Path:
    digest = fetch_weights(store, backbone)
    return store.get_verified_path(
        _get_key(backbone, f"{digest}.safetensors"), digest, is_rebuildable=True
    )


def _get_key(backbone: str, name: str) -> str:
    return f"weights/{get_backbone(backbone).repository}/{name}"


def _download_verified(backbone: str) -> Path:
    repository = get_backbone(backbone).repository
    pin = PINS[repository]
    file = _download(backbone, FILE_NAME, pin.commit)
    if (actual := compute_file_sha256(file)) != pin.sha256:
        raise TrainshedError(
            f"The weights of {repository} at commit {pin.commit} have SHA-256 {actual}; expected "
            f"{pin.sha256}. Delete {file.resolve()} and retry, or check the mirror in HF_ENDPOINT."
        )
    return file


def _download_input_statistics(backbone: str) -> list[list[float]]:
    """Return the input mean and standard deviation, after checking the repository's config."""
    config = json.loads(_download(backbone, "config.json").read_text())
    if get_backbone(backbone).family == "dinov2":
        _check_config(backbone, config, {"model_type": "dinov2", "use_swiglu_ffn": False})
        config = json.loads(_download(backbone, "preprocessor_config.json").read_text())
        return [config["image_mean"], config["image_std"]]
    expected = {"architecture": parse_architecture(backbone), "model_args": None}
    _check_config(backbone, config, expected)
    return [config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"]]


def _check_config(backbone: str, config: dict, expected: dict) -> None:
    for key, value in expected.items():
        if config.get(key) != value:
            raise InputError(
                f"The backbone {backbone} is not supported: `{key}` in its config.json is "
                f"{config.get(key)!r}; expected {value!r}."
            )


def _download(backbone: str, file_name: str, commit: str | None = None) -> Path:
    import huggingface_hub as hub

    repository = get_backbone(backbone).repository
    cached = hub.try_to_load_from_cache(repository, file_name, revision=commit)
    if isinstance(cached, str):
        return Path(cached)
    log_progress(f"Downloading {repository}/{file_name} from Hugging Face")
    try:
        # The download retries for a long time, so first check once that the server responds.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, file_name, revision=commit))
        return Path(hub.hf_hub_download(repository, file_name, revision=commit))
    except Exception as error:  # the client's errors share no narrower base
        cause = str(error).strip().partition("\n")[0]
        raise TrainshedError(
            f"The pretrained weights of {backbone} are not in the store, and {repository} could "
            f"not be downloaded from Hugging Face ({type(error).__name__}: {cause}). Run once "
            "with this store from a machine that reaches it, or set HF_ENDPOINT to a mirror."
        ) from error
