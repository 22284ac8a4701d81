import numpy as np
import pytest
from PIL import Image

from tests.jobs.helpers import compute_accuracy, create_settings, create_snapshot, run_training
from trainshed.reporting.insight import ModelExplanation
from trainshed.reporting.page import render_explanation
from trainshed_jobs.explain.explainer import Explainer
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import Predictor

SIDE, PATCH = 64, 20
PATCHES = {
    "red": ((4, 4), (240, 30, 30)),
    "green": ((4, 40), (30, 240, 30)),
    "blue": ((40, 40), (30, 30, 240)),
}


@pytest.fixture(scope="module")
def patches(store, tmp_path_factory):
    """Images whose class is a coloured patch at a known position, on a noisy grey background."""
    directory, random = tmp_path_factory.mktemp("patches"), np.random.default_rng(0)
    for name, ((top, left), colour) in PATCHES.items():
        (directory / name).mkdir()
        for number in range(40):
            background = Image.fromarray(random.integers(40, 200, (8, 8), dtype=np.uint8))
            image = background.resize((SIDE, SIDE)).convert("RGB")
            image.paste(colour, (left, top, left + PATCH, top + PATCH))
            image.save(directory / name / f"{number}.png")
    return create_snapshot(store, "patches", directory)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [("scratch", {"epochs": 6}), ("finetune", {"epochs": 1, "learning_rate": 1e-5})],
)
def test_grad_cam_peaks_on_class_patch(store, patches, tmp_path, monkeypatch, recipe, options):
    # Otherwise the fine-tuned weights may be discarded.
    monkeypatch.setattr("trainshed_jobs.recipes.pretrained.select_best_name", lambda *_: "tuned")
    result, _ = run_training(store, patches, create_settings(patches, recipe, **options), tmp_path)
    assert compute_accuracy(result, patches) > 0.8
    model, labels = Predictor(result.model_file).model, patches.get_examples("test").labels
    explainer = Explainer(model)
    assert sum(layer.weights for layer in explainer.layers) == result.parameter_count

    heatmaps = explainer.compute_grad_cam(patches.get_pixels("test")[:], labels, len(PATCHES))
    for heatmap, label in zip(heatmaps, labels, strict=True):
        top, left = PATCHES[patches.classes[label]][0]
        heatmap = np.asarray(
            Image.fromarray(heatmap).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        )
        on_patch = np.zeros((SIDE, SIDE), bool)
        on_patch[top : top + PATCH, left : left + PATCH] = True
        assert heatmap[on_patch].mean() > 1.5 * heatmap[~on_patch].mean()
        row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)
        assert max(abs(row - top - PATCH / 2), abs(column - left - PATCH / 2)) <= PATCH


def test_filter_visualisation_recovers_filter_colour():
    pixels = keras.Input((12, 12, 3))
    red_against_blue = keras.initializers.Constant(np.array([1, 0, -1]).reshape(1, 1, 3, 1))
    x = keras.layers.Rescaling(1 / 255, name="normalise")(pixels)
    x = keras.layers.Conv2D(1, 1, kernel_initializer=red_against_blue)(x)
    [images] = Explainer(keras.Model(pixels, x)).visualise_filters().values()
    np.testing.assert_allclose(images.mean(axis=(0, 1, 2)), [255, 128, 0], atol=3)


def wrap_custom_model(model):
    """Nest `model` between a scaling and a logits layer, as a saved custom model is."""
    pixels = keras.Input((12, 12, 3))
    outputs = keras.tree.flatten(model(keras.layers.Rescaling(1 / 255, name="normalise")(pixels)))
    logits = keras.layers.Identity(name="logits")(keras.ops.concatenate(outputs, axis=1))
    return keras.Model(pixels, logits)


def create_red_corner_image():
    images = np.zeros((1, 12, 12, 3), np.uint8)
    images[0, :3, :3, 0] = 255
    return images


def test_explains_nested_model_with_name_collisions_side_branch_and_two_targets():
    def create_dense(weights, **options):
        return keras.layers.Dense(
            2, kernel_initializer=keras.initializers.Constant(np.array(weights)), **options
        )

    red = keras.initializers.Constant(np.array([1, 0, 0]).reshape(1, 1, 3, 1))
    convolution = keras.layers.Conv2D(1, 1, kernel_initializer=red, name="normalise")
    inputs = keras.Input((12, 12, 3))
    inner = keras.Sequential([convolution, keras.layers.MaxPooling2D(3)], name="inner")
    flat = keras.layers.Flatten()(inputs)
    joined = keras.ops.concatenate([keras.layers.Flatten()(inner(inputs)), flat * 0], axis=1)
    outputs = [create_dense([1.0, -1.0], name="logits")(joined), create_dense([9.0, 9.0])(joined)]
    model = wrap_custom_model(keras.Model(inputs, outputs, name="own"))

    explainer = Explainer(model)
    assert sum(layer.weights for layer in explainer.layers) == model.count_params()
    maps = explainer.compute_feature_maps(create_red_corner_image()[0])
    assert [layer.kind for layer in maps] == ["Conv2D", "MaxPooling2D"]
    assert [layer.name for layer in explainer.visualise_filters()] == ["own.inner.normalise"]
    for label, expected in ((0, [[0, 0]]), (1, [])):
        [heatmap] = explainer.compute_grad_cam(create_red_corner_image(), np.array([label]), 2)
        assert (heatmap.shape, np.argwhere(heatmap).tolist()) == ((4, 4), expected)


def test_explains_loaded_model_after_keras_name_counters_reset(tmp_path):
    keras.backend.clear_session()
    pixels = keras.Input((12, 12, 3))
    red = keras.layers.Conv2D(2, 1, kernel_initializer="ones")(pixels[..., :1])
    logits = keras.layers.GlobalAveragePooling2D(name="logits")(red)
    keras.Model(pixels, logits).save(tmp_path / "model.keras")

    keras.backend.clear_session()  # as in the judge step's new process
    explainer = Explainer(keras.saving.load_model(tmp_path / "model.keras"))
    assert explainer.compute_grad_cam(create_red_corner_image(), np.array([0]), 2).shape == (
        1,
        12,
        12,
    )


def test_grad_cam_uses_pixels_without_convolution():
    first = keras.initializers.Constant(np.array([1.0, -1.0]))
    layers = [keras.layers.Flatten(), keras.layers.Dense(2, kernel_initializer=first)]
    layers.insert(0, keras.layers.RandomRotation(0.5))  # must run in inference mode
    explainer = Explainer(wrap_custom_model(keras.Sequential(layers)))
    assert (
        explainer.compute_feature_maps(create_red_corner_image()[0])
        == explainer.visualise_filters()
        == {}
    )
    [heatmap] = explainer.compute_grad_cam(create_red_corner_image(), np.array([0]), 2)
    assert np.array_equal(heatmap, create_red_corner_image()[0, ..., 0] / 255)
    page = render_explanation("dense", ModelExplanation(explainer.layers, "", [], []))
    assert "866 weights" in page and "Feature maps" not in page
