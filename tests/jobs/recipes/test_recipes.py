"""Each recipe from a snapshot to a saved model, on real weights."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.jobs.helpers import compute_accuracy, create_settings, create_snapshot, run_training
from trainshed.modalities.image.decode import decode_image
from trainshed.problems.model_card import ModelCard
from trainshed_jobs.runtime.inference import Predictor
from trainshed_jobs.training import checkpoints

CANDIDATES = {
    "scratch": {},
    "augmented": {},
    "features": {},
    "finetune": {"backbone": "resnet18", "unfreeze": 1},
}
PLAIN_KERAS = """
import json, sys
import keras, numpy
pixels = numpy.load(sys.argv[1])
models = [keras.saving.load_model(file) for file in sys.argv[2:]]
assert not [name for name in sys.modules if name.startswith(("trainshed", "keras_hub"))]
assert {layer.dtype_policy.name for model in models for layer in model.layers} == {"float32"}
print(json.dumps([model(pixels).numpy().tolist() for model in models]))
"""


class EvictionError(Exception):
    pass


@pytest.fixture(scope="module")
def results(store, shapes, tmp_path_factory):
    return {
        recipe: run_training(
            store,
            shapes,
            create_settings(shapes, recipe, **options),
            tmp_path_factory.mktemp(recipe),
        )
        for recipe, options in CANDIDATES.items()
    }


def decode_source_images(snapshot):
    names = np.concatenate(
        [snapshot.get_examples(split).inputs for split in ("validation", "test")]
    )
    return np.array(
        [decode_image(Path(snapshot.source, n).read_bytes(), snapshot.shape) for n in names]
    )


def get_recorded_probabilities(result):
    return np.concatenate([result.probabilities[split] for split in ("validation", "test")])


@pytest.mark.parametrize("recipe", CANDIDATES)
def test_a_recipe_learns_and_reports_each_epoch(recipe, results, shapes):
    result, epochs = results[recipe]

    assert compute_accuracy(result, shapes) >= 0.9
    assert ModelCard.from_archive(result.model_file).classes == ("disc", "ring", "square")
    assert [epoch["epoch"] for epoch in epochs] == list(range(1, len(epochs) + 1))
    assert epochs[-1]["val_accuracy"] >= 0.9
    assert epochs[-1]["phase"] == {"features": "head", "finetune": "finetune"}.get(recipe, "train")


def test_plain_keras_reproduces_recorded_probabilities_from_source_files(results, shapes, tmp_path):
    np.save(tmp_path / "pixels.npy", decode_source_images(shapes))
    files = [result.model_file for result, _ in results.values()]

    command = [sys.executable, "-c", PLAIN_KERAS, tmp_path / "pixels.npy", *files]
    predictions = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    for actual, (result, _) in zip(predictions, results.values(), strict=True):
        np.testing.assert_allclose(actual, get_recorded_probabilities(result), atol=1e-3)


def test_a_saved_model_holds_no_augmentation(results):
    scratch, augmented = (Predictor(results[r][0].model_file) for r in ("scratch", "augmented"))
    assert {type(x) for x in augmented.model.layers} == {type(x) for x in scratch.model.layers}


@pytest.mark.parametrize(("recipe", "phase"), [("augmented", "train"), ("finetune", "head")])
def test_evicted_job_resumes_to_identical_model(
    recipe, phase, results, store, shapes, tmp_path, monkeypatch, capsys
):
    """In the middle of augmented training, and between fine-tuning's phases."""
    monkeypatch.setattr(checkpoints, "TIME_SHARE", np.inf)
    uninterrupted, epochs = results[recipe]
    last = max(epoch["epoch"] for epoch in epochs if epoch["phase"] == phase)
    evict_after = last if phase == "head" else last // 2

    def evict(record):
        if record["epoch"] == evict_after:
            raise EvictionError

    job = (store, shapes, create_settings(shapes, recipe, **CANDIDATES[recipe]), tmp_path, recipe)
    with pytest.raises(EvictionError):
        run_training(*job, evict)
    resumed, resumed_epochs = run_training(*job)

    assert f"Resuming after epoch {evict_after}\n" in capsys.readouterr().err
    assert [epoch["loss"] for epoch in resumed_epochs] == [epoch["loss"] for epoch in epochs]
    np.testing.assert_array_equal(
        get_recorded_probabilities(resumed), get_recorded_probabilities(uninterrupted)
    )


def test_harmful_fine_tuning_falls_back_on_the_head(store, shapes, tmp_path):
    harmful_options = {"learning_rate": 3, "epochs": 1, "unfreeze": 4, "augment": {"hue": 0.5}}
    head, tuned = (
        run_training(
            store, shapes, create_settings(shapes, recipe, backbone="resnet18", **options), tmp_path
        )
        for recipe, options in (("features", {}), ("finetune", harmful_options))
    )

    assert tuned[1][-1]["val_loss"] > head[1][-1]["val_loss"]
    np.testing.assert_allclose(
        get_recorded_probabilities(tuned[0]), get_recorded_probabilities(head[0]), atol=1e-4
    )


def test_short_fine_tuning_does_not_degrade_default_backbone(store, shapes, tmp_path):
    _, epochs = run_training(store, shapes, create_settings(shapes, "finetune", epochs=1), tmp_path)
    assert epochs[-1]["val_accuracy"] >= epochs[-2]["val_accuracy"] >= 0.9


def test_fine_tuning_is_skipped_for_accurate_head_unless_requested(store, tmp_path):
    random = np.random.default_rng(0)
    arrays = {}
    for split, count in (("train", 80), ("val", 420), ("test", 20)):
        y = arrays[f"y_{split}"] = np.arange(count) % 2
        red_or_blue = np.array([[150, 0, 0], [0, 0, 150]])[y, None, None]
        x = random.integers(0, 100, (count, 16, 16, 3)) + red_or_blue
        arrays[f"x_{split}"] = x.astype(np.uint8)
    np.savez(tmp_path / "easy.npz", **arrays)
    snapshot = create_snapshot(store, "easy", tmp_path / "easy.npz")

    default, explicit = (
        run_training(store, snapshot, create_settings(snapshot, "finetune", **options), tmp_path)[1]
        for options in ({"backbone": "resnet18"}, {"backbone": "resnet18", "epochs": 1})
    )

    assert (default[-1]["phase"], explicit[-1]["phase"]) == ("head", "finetune")


@pytest.mark.parametrize("recipe", ["scratch", "features"])
def test_a_recipe_learns_several_targets(recipe, store, shapes, tmp_path):
    targets = [{"name": "shape"}, {"name": "kind / form", "regroup": {"round": ["disc", "ring"]}}]
    snapshot = create_snapshot(store, "targets", shapes.source, targets=targets)
    options = {"backbone": "resnet18"} if recipe == "features" else {}
    settings = create_settings(snapshot, recipe, **options)

    result, _ = run_training(store, snapshot, settings, tmp_path)

    predictor = Predictor(result.model_file)
    outputs = predictor.model(snapshot.get_pixels("test")[:])
    assert [target.name for target in predictor.card.targets] == ["shape", "kind / form"]
    # The second target's classes are two to one, whatever the first one's metric.
    assert [max(target.decision_weights) for target in predictor.card.targets] == [1, 2]
    np.testing.assert_allclose(np.hstack(outputs), result.probabilities["test"], atol=1e-3)
    for output, labels in zip(outputs, snapshot.get_examples("test").target_labels.T, strict=True):
        assert np.mean(np.argmax(output, axis=1) == labels) >= 0.8


def test_rare_class_has_high_recall_and_calibrated_prior(store, tmp_path):
    digits = load_digits()
    noise = np.random.default_rng(0).normal(0, 40, (*digits.images.shape,))
    x, y = np.clip(digits.images * 15 + noise, 0, 255).astype(np.uint8), digits.target == 8
    train_rows = np.concatenate([np.flatnonzero(y)[:70], np.flatnonzero(~y)[:1400]])
    test_rows = np.setdiff1d(np.arange(len(y)), train_rows)
    np.savez(
        tmp_path / "rare.npz",
        x_train=x[train_rows],
        y_train=y[train_rows] * 1,
        x_test=x[test_rows],
        y_test=y[test_rows] * 1,
    )
    snapshot = create_snapshot(store, "rare", tmp_path / "rare.npz")

    settings = create_settings(snapshot, "scratch", metric="balanced_accuracy")
    result, _ = run_training(store, snapshot, settings, tmp_path)

    labels = snapshot.get_examples("test").labels
    predicted = ModelCard.from_archive(result.model_file).predict_classes(
        result.probabilities["test"]
    )
    assert np.mean(predicted[labels == 1] == 1) >= 0.7
    assert np.mean(predicted[labels == 0] == 0) >= 0.85
    assert result.probabilities["validation"][:, 1].mean() == pytest.approx(1 / 21, abs=0.02)


def test_the_recipes_run_on_jax(results, store, shapes, tmp_path):
    """`scratch` and `features` are the first halves of these two."""
    code = f"""
import sys
from pathlib import Path
from tests.jobs.helpers import compute_accuracy, create_settings, run_training
from trainshed.modalities.snapshotting import open_snapshot
from trainshed.storage import open_store
from trainshed_jobs.runtime.backend import get_hardware_info
store = open_store(sys.argv[1])
shapes = open_snapshot(store, "shapes", sys.argv[2])
for recipe in ("augmented", "finetune"):
    settings = create_settings(shapes, recipe, **{CANDIDATES}[recipe])
    result, _ = run_training(store, shapes, settings, Path(sys.argv[3]))
    print(get_hardware_info()["backend"], compute_accuracy(result, shapes) >= 0.9)
"""
    command = [sys.executable, "-c", code, store.get_url(), shapes.id, tmp_path]
    variables = os.environ | {"KERAS_BACKEND": "jax", "PYTHONPATH": str(Path(__file__).parents[3])}

    output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True)

    assert output.stdout == "jax True\n" * 2
