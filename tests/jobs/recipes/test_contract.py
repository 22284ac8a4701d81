"""What every registered recipe must satisfy."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.jobs.helpers import create_settings, create_snapshot, run_training
from tests.modalities.tabular.factories import make_bird_rows, write_table_file
from trainshed.modalities.registry import MODALITIES
from trainshed.pipeline.provenance import TRAINER_VERSION
from trainshed.recipes.recipe import RECIPES
from trainshed_jobs.export.exporter import write_checked_formats
from trainshed_jobs.runtime import backend
from trainshed_jobs.runtime.inference import Predictor

REFERENCE_FILE = Path(__file__).with_name("reference_losses.json")
OPTIONS = {
    "features": {"backbone": "resnet18"},
    "patches": {"backbone": "resnet18"},
    "finetune": {"backbone": "resnet18", "unfreeze": 1},
}
# CPUs differ in their rounding, and training amplifies it.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.05, 0.02


@pytest.fixture(scope="module")
def snapshots(store, shapes, tmp_path_factory):
    file = write_table_file(tmp_path_factory.mktemp("table") / "birds.csv", make_bird_rows(200))
    return {"image": shapes, "tabular": create_snapshot(store, "contract", file, label="kind")}


@pytest.mark.parametrize("name", [item.name for item in RECIPES if "model" not in item.options])
def test_recipe_saves_a_plain_model_and_matches_its_declared_version(
    name, store, snapshots, tmp_path, monkeypatch
):
    monkeypatch.setattr(backend, "select_fast_policy", lambda: "float32")
    modality = MODALITIES[RECIPES[name].modalities[0]]
    snapshot = snapshots[modality.name]
    settings = create_settings(snapshot, name, epochs=2, **OPTIONS.get(name, {}))
    result, epochs = run_training(store, snapshot, settings, tmp_path)

    layers = keras.saving.load_model(result.model_file).layers
    assert all(type(layer).__module__.startswith("keras.") for layer in layers)
    predictor = Predictor(result.model_file)
    actual = predictor.predict_probabilities(snapshot.get_model_inputs(predictor.card, "test")[:])
    np.testing.assert_allclose(actual, result.probabilities["test"], atol=1e-3)
    (export_directory := tmp_path / "exported").mkdir()
    write_checked_formats(result.model_file, snapshot, 1, export_directory)  # raises on a mismatch

    key = f"{name} {RECIPES[name].version} {modality.version} {TRAINER_VERSION}"
    losses = [round(epoch["loss"], 3) for epoch in epochs[:2] + epochs[2:][-1:]]
    expected = json.loads(REFERENCE_FILE.read_text()).get(key)
    assert expected, f'Add "{key}": {losses} to {REFERENCE_FILE.name}.'
    assert losses == pytest.approx(expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE), (
        "The loss curve changed, so increment a declared version; see docs/architecture.md."
    )


def test_unknown_recipe_is_rejected(shapes):
    with pytest.raises(ValueError, match="scratch"):
        create_settings(shapes, "scrach")
