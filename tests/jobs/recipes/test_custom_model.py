"""Validation, training and saving of user-defined models."""

import sys

import numpy as np
import pytest
from scipy.special import softmax

from tests.jobs.helpers import (
    compute_accuracy,
    create_custom_settings,
    create_snapshot,
    run_training,
)
from trainshed.common.errors import InputError
from trainshed_jobs.recipes.custom_model.user_model import UserModel
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import iterate_layers
from trainshed_jobs.training import checkpoints
from trainshed_jobs.training.saving import clone_with_weights

layers = keras.layers
SAMPLE = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
CONVNET = """
import keras
from blocks import pooled

keras.mixed_precision.set_global_policy("mixed_float16")

def net(shape, targets):
    print("users print things")
    last = keras.layers.Dense(targets["label"], "softmax", name="logits")
    middle = [keras.layers.GlobalMaxPooling2D(), keras.layers.Dropout(0.1)]
    first = keras.layers.RandomFlip()
    model = keras.Sequential([first, *pooled(16), *pooled(32), *middle, last], name="normalise")
    model.compile("adam", "mse", metrics=[pooled])
    return model
"""
BLOCKS = """
import keras
def pooled(width):
    return [keras.layers.Conv2D(width, 3, activation="relu"), keras.layers.MaxPooling2D()]
"""


class EvictionError(Exception):
    pass


@pytest.fixture(autouse=True)
def imported_module(tmp_path):
    (tmp_path / "blocks.py").write_text(BLOCKS)


def test_custom_model_trains_resumes_and_loads_without_its_code(
    store, shapes, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(checkpoints, "TIME_SHARE", np.inf)
    settings = create_custom_settings(
        store, shapes, tmp_path, CONVNET, epochs=40, learning_rate=0.02
    )

    def evict(record):
        if record["epoch"] == 3:
            raise EvictionError

    uninterrupted, _ = run_training(store, shapes, settings, tmp_path / "uninterrupted")
    with pytest.raises(EvictionError):
        run_training(store, shapes, settings, tmp_path, "own", evict)
    resumed, _ = run_training(store, shapes, settings, tmp_path, "own")

    assert compute_accuracy(uninterrupted, shapes) >= 0.8
    np.testing.assert_array_equal(
        resumed.probabilities["test"], uninterrupted.probabilities["test"]
    )
    assert not {"mine", "blocks"} & set(sys.modules)
    loaded = keras.saving.load_model(uninterrupted.model_file)
    actual = loaded(shapes.get_pixels("test")[:])
    np.testing.assert_allclose(actual, uninterrupted.probabilities["test"], atol=1e-4)
    assert {layer.compute_dtype for layer in iterate_layers(loaded)} == {"float32"}
    assert keras.config.dtype_policy().name == "float32"
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("scaling", "expected"), [(None, [0, 1]), ("centred", [-1, 1]), ("none", [0, 255])]
)
def test_scaling_is_saved_with_the_model(scaling, expected, store, shapes, tmp_path):
    settings = create_custom_settings(store, shapes, tmp_path, CONVNET, epochs=1, scaling=scaling)
    result, _ = run_training(store, shapes, settings, tmp_path)
    layer = keras.saving.load_model(result.model_file).get_layer("normalise")
    assert np.array(layer(np.float32([0, 255]))) == pytest.approx(expected)


def test_custom_model_on_table_gets_standardised_and_one_hot_features(store, tmp_path):
    random = np.random.default_rng(0)
    mass, kind = random.normal(5000, 500, 400), random.choice(["a", "b", "c"], 400)
    lines = (f"{m:.2f},{k},{(m > 5000) or k == 'a'}\n" for m, k in zip(mass, kind, strict=True))
    (tmp_path / "rows.csv").write_text("mass,kind,big\n" + "".join(lines))
    snapshot = create_snapshot(store, "rows", tmp_path / "rows.csv", label="big")
    source = (
        "import keras\ndef net(shape, targets):\n"
        "    return keras.Sequential([keras.Input(shape), keras.layers.Dense(1, 'sigmoid')])"
    )

    settings = create_custom_settings(store, snapshot, tmp_path, source, learning_rate=0.1)
    result, _ = run_training(store, snapshot, settings, tmp_path)

    assert result.parameter_count == 1 + 3 + 1
    assert compute_accuracy(result, snapshot) >= 0.9


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(): ...", "mine.py has no function net. It has: other"),
        ("import absent_package", "in mine.py, line 1: ModuleNotFoundError"),
        ("def net(shape, targets):\n    targets['x']", "in mine.py, line 2: KeyError: 'x'"),
        ("def net(): ...", "takes 0 positional arguments but 2 were given"),
        ("def net(shape, targets): ...", "must return a Sequential or functional .* NoneType"),
        ("import keras\ndef net(*_): keras.config.set_dtype_policy('float16')", "dtype policy"),
        ("raise SystemExit(0)", "mine:net failed in mine.py, line 1: SystemExit"),
    ],
)
def test_user_code_error_names_its_cause(source, message, store, shapes, tmp_path):
    with pytest.raises(InputError, match=message):
        run_training(
            store, shapes, create_custom_settings(store, shapes, tmp_path, source), tmp_path
        )


def build_sequential(*hidden, shape=(6,)):
    return keras.Sequential([keras.Input(shape), *hidden])


def build_functional(outputs):
    x = keras.Input((6,))
    return keras.Model(x, outputs(x))


class Doubling(keras.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: build_sequential(layers.Dense(10)), r"gives \(10,\) .* needs \(3,\) for label"),
        (lambda: build_sequential(layers.Dense(1, "sigmoid")), r"gives \(1,\) .* needs \(3,\)"),
        (lambda: build_functional(lambda x: [x[:, :3], x[:, 3:]]), r"gives \(3,\) and \(3,\)"),
        (
            lambda: build_functional(lambda x: {"a": x[:, :3], "b": x[:, 3:]}),
            "outputs a, b, but the",
        ),
        (
            lambda: build_sequential(layers.Dense(3), shape=(5,)),
            r"takes \(5,\), but .* shape \(6,\)",
        ),
        (lambda: build_sequential(layers.Dense(3, trainable=False)), "no trainable weights"),
        (lambda: build_sequential(Doubling(), layers.Dense(3)), "holds Doubling, so plain Keras"),
        (
            lambda: build_sequential(layers.Lambda(lambda x: x), layers.Dense(3)),
            "holds a Lambda layer",
        ),
        (lambda: build_sequential(layers.Dense(3, activation=lambda x: x)), "holds a lambda"),
    ],
)
def test_incompatible_model_is_rejected_before_training(model, message):
    with pytest.raises(InputError, match=message):
        UserModel(model(), "mine:net", SAMPLE, {"label": 3})


def apply_shared_sigmoid(x):
    sigmoid = layers.Activation("sigmoid")
    return sigmoid(layers.Dense(1)(sigmoid(layers.Dense(4)(x))))


def build_chained_outputs(x):
    first = layers.Dense(3, "softmax")(x)
    return {"b": layers.Dense(1, "sigmoid")(first), "a": first}


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (lambda: build_sequential(layers.Dense(3, "softmax")), {"a": 3}),
        (lambda: build_sequential(layers.Dense(3), layers.Softmax()), {"a": 3}),
        (lambda: build_sequential(layers.Dense(3), layers.Activation("softmax")), {"a": 3}),
        (lambda: build_sequential(layers.Dense(1, "sigmoid")), {"a": 2}),
        (lambda: build_functional(build_sequential(layers.Dense(1, "sigmoid"))), {"a": 2}),
        (lambda: build_functional(lambda x: keras.ops.sigmoid(layers.Dense(1)(x))), {"a": 2}),
        (lambda: build_functional(build_functional(layers.Dense(1, "sigmoid"))), {"a": 2}),
        (lambda: build_sequential(layers.Dense(1, keras.ops.sigmoid)), {"a": 2}),
        (
            lambda: build_sequential(layers.Dense(1, "sigmoid"), layers.Activation("linear")),
            {"a": 2},
        ),
        (lambda: build_sequential(layers.Dense(1, "sigmoid"), layers.Flatten()), {"a": 2}),
        (lambda: build_functional(apply_shared_sigmoid), {"a": 2}),
        (lambda: build_functional(build_chained_outputs), {"a": 3, "b": 2}),
    ],
)
def test_logits_reproduce_model_probabilities(model, targets):
    model = model()
    outputs = [np.array(output) for output in keras.tree.flatten(model(SAMPLE))]
    expected = [
        np.hstack([1 - output, output]) if output.shape[1] == 1 else output for output in outputs
    ]

    logits = np.array(UserModel(model, "mine:net", SAMPLE, targets)(SAMPLE))

    parts = np.split(logits, np.cumsum(list(targets.values()))[:-1], axis=1)
    actual = np.hstack([softmax(part, axis=1) for part in parts])
    np.testing.assert_allclose(actual, np.hstack(expected), atol=1e-5)


def test_linear_outputs_are_used_as_logits():
    model = build_sequential(layers.Dense(3))
    logits = UserModel(model, "mine:net", SAMPLE, {"a": 3})(SAMPLE)
    np.testing.assert_array_equal(logits, model(SAMPLE))


def test_a_saturated_sigmoid_keeps_its_logit():
    model = build_sequential(layers.Dense(1, "sigmoid", kernel_initializer="zeros"))
    model.layers[0].bias.assign([80.0])
    assert np.array(UserModel(model, "m:n", SAMPLE, {"a": 2})(SAMPLE))[0].tolist() == [0, 80]


def test_clone_keeps_adapted_statistics():
    normalisation = layers.Normalization()
    normalisation.adapt(SAMPLE * 9 + 5)
    model = build_sequential(normalisation, layers.Dense(3))
    np.testing.assert_allclose(clone_with_weights(model)(SAMPLE), model(SAMPLE), atol=1e-6)


def test_validated_model_with_shared_nested_model_survives_saving(tmp_path):
    block = build_functional(layers.Dense(6, "tanh"))
    model = build_functional(lambda x: layers.Dense(3, "softmax")(block(block(x))))
    expected = model(SAMPLE)

    network = build_functional(UserModel(model, "mine:net", SAMPLE, {"a": 3}))
    network.save(tmp_path / "model.keras")

    logits = keras.saving.load_model(tmp_path / "model.keras")(SAMPLE)
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-6)
