"""The settings and fallbacks that matter on a GPU, as far as a CPU can exercise them."""

import json
import os
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from tests.jobs.helpers import create_custom_settings, run_training
from trainshed.common.errors import InputError
from trainshed_jobs.runtime import backend
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import Predictor
from trainshed_jobs.runtime.training_flags import clear_training_flags

MODEL = """
import keras
from keras.layers import *
def net(shape, targets):
    return keras.Sequential([keras.Input(shape), {}, Flatten(), Dense(3)])
"""


def test_a_model_that_xla_rejects_trains_and_predicts_uncompiled(
    store, shapes, tmp_path, monkeypatch, capsys
):
    source = MODEL.format("Resizing(8, 8, interpolation='bicubic')")
    settings = create_custom_settings(store, shapes, tmp_path, source, epochs=2)
    expected, _ = run_training(store, shapes, settings, tmp_path / "uncompiled")
    assert "XLA" not in capsys.readouterr().err

    monkeypatch.setattr(keras.Model, "_resolve_auto_jit_compile", lambda _: True)  # as on a GPU
    result, _ = run_training(store, shapes, settings, tmp_path / "compiled")
    predictor = Predictor(result.model_file)
    actual = predictor.predict_probabilities(shapes.get_model_inputs(predictor.card, "test"))

    assert "XLA cannot compile this model" in capsys.readouterr().err
    np.testing.assert_allclose(actual, expected.probabilities["test"], atol=1e-5)


def test_random_crop_before_flatten_is_refused_with_advice_that_works(store, shapes, tmp_path):
    settings = create_custom_settings(
        store, shapes, tmp_path, MODEL.format("RandomCrop(20, 20)"), epochs=1
    )
    with pytest.raises(InputError, match=r"add CenterCrop\(20, 20\) after it"):
        run_training(store, shapes, settings, tmp_path)

    source = MODEL.format("RandomCrop(20, 20), CenterCrop(20, 20)")
    result, _ = run_training(
        store, shapes, create_custom_settings(store, shapes, tmp_path, source, epochs=1), tmp_path
    )
    assert result.parameter_count == (20 * 20 * shapes.shape[2] + 1) * 3


def test_tf32_is_disabled_and_gpu_memory_grows():
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_a_missing_gpu_is_reported_with_the_backends_reason(monkeypatch):
    monkeypatch.setattr(backend, "GPUS", [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    with pytest.raises(InputError, match=r"(?si)sees none.*tensorflow reports:\n.*cuda"):
        backend.require_gpus(1)


def test_a_recorded_training_flag_is_cleared_and_other_members_are_kept(tmp_path):
    pixels, model_file = keras.Input((8, 8, 1)), tmp_path / "model.keras"
    resized = keras.layers.Resizing(4, 4)(pixels, training=True)
    keras.Model(pixels, keras.layers.BatchNormalization(epsilon=3.0)(resized)).save(model_file)
    with zipfile.ZipFile(model_file, "a") as archive:
        archive.writestr("card.json", "[1]")
    inputs = np.random.default_rng(0).uniform(0, 255, (4, 8, 8, 1)).astype(np.float32)

    clear_training_flags(model_file)

    actual = keras.saving.load_model(model_file)(inputs)
    expected = keras.ops.image.resize(inputs, (4, 4)) / 2  # moving variance 1, plus epsilon
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    with zipfile.ZipFile(model_file) as archive:
        assert b'"training": true' not in archive.read("config.json")
        assert json.loads(archive.read("card.json")) == [1]
