import os
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from tests.support.servers import find_free_port
from trainshed.common.errors import TrainshedError
from trainshed.recipes import weights
from trainshed.recipes.backbones import BACKBONES, PINS, get_backbone
from trainshed.storage import open_store


def load_weights_offline(location, tmp_path):
    """Ask for weights as a pod would that has no download cache and reaches no hub."""
    code = (
        "import sys; from trainshed.recipes.weights import fetch_weights_file;"
        "from trainshed.storage import open_store;"
        "store = open_store(sys.argv[1]);"
        "print(fetch_weights_file(store, 'mobilenetv3').stat().st_size)"
    )
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}",
        "HF_HOME": str(tmp_path / "hf"),
    }
    command = [sys.executable, "-c", code, location]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)


def test_weights_are_fetched_once_and_then_need_no_hub(store_location, tmp_path):
    store = open_store(store_location)
    assert weights.get_revision(store, "mobilenetv3") is None

    assert weights.fetch_weights(store, "mobilenetv3") == weights.get_revision(store, "mobilenetv3")

    later = load_weights_offline(store_location, tmp_path)
    assert later.returncode == 0, later.stderr
    assert int(later.stdout) > 10_000_000


def test_an_unreachable_hub_is_named_and_not_retried(tmp_path):
    errors = load_weights_offline(str(tmp_path / "store"), tmp_path).stderr

    message = errors.splitlines()[-1]
    assert message.startswith(
        "trainshed.common.errors.TrainshedError: The pretrained weights of mobilen"
    )
    assert "refused" in message
    assert "Retrying" not in errors


def test_damaged_weights_are_refused_and_then_fetched_again(tmp_path):
    store = open_store(str(tmp_path))
    weights.fetch_weights_file(store, "mobilenetv3").write_bytes(b"cut short")

    with pytest.raises(TrainshedError, match="damaged"):
        weights.fetch_weights_file(store, "mobilenetv3")
    assert weights.fetch_weights_file(store, "mobilenetv3").stat().st_size > 10_000_000


def test_every_backbone_has_a_pin():
    assert set(PINS) == {backbone.repository for backbone in BACKBONES.values()}


def test_only_new_downloads_must_match_the_pinned_hash(tmp_path, monkeypatch):
    existing, empty = (open_store(str(tmp_path / name)) for name in ("existing", "empty"))
    expected = weights.fetch_weights(existing, "mobilenetv3")
    repository = BACKBONES["mobilenetv3"].repository
    monkeypatch.setitem(PINS, repository, PINS[repository]._replace(sha256="0" * 64))

    with pytest.raises(TrainshedError, match=r"have SHA-256 f425af34\w+; expected 0{64}"):
        weights.fetch_weights(empty, "mobilenetv3")
    assert weights.get_revision(empty, "mobilenetv3") is None

    weights.copy_stored_weights(existing, empty, "mobilenetv3")
    assert (
        weights.fetch_weights(existing, "mobilenetv3")
        == weights.fetch_weights(empty, "mobilenetv3")
        == expected
    )


@pytest.mark.parametrize(
    "name", ["timm/resnet18d.ra2_in1k", "resnet18.a1_in1k", "../resnet18", "timm/resnet18./.."]
)
def test_an_unsupported_id_is_rejected_offline(name):
    with pytest.raises(ValueError, match="OWNER/ARCHITECTURE"):
        get_backbone(name)


def test_an_unpinned_id_is_stored_with_its_input_statistics(tmp_path, monkeypatch):
    store, repository = open_store(str(tmp_path)), "timm/resnet18.a1_in1k"
    assert get_backbone(repository) == BACKBONES["resnet18"]
    monkeypatch.delitem(BACKBONES, "resnet18")
    monkeypatch.delitem(PINS, repository)

    tensors = load_file(weights.fetch_weights_file(store, repository))

    assert get_backbone(repository).blocks == 8
    expected = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
    assert tensors[weights.INPUT_STATISTICS].tolist() == expected
