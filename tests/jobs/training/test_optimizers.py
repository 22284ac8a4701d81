import numpy as np
import pytest

from tests.jobs.helpers import create_phase
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.training.optimizers import (
    Muon,
    build_optimizer,
    compute_learning_rates,
    orthogonalise,
)
from trainshed_jobs.training.train_step import compile_steps


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (3, 3, 1, 32)])
def test_orthogonalise_moves_singular_values_towards_one(shape):
    kernel = np.random.default_rng(0).normal(size=shape) * np.geomspace(0.2, 1, shape[-1])

    actual = np.array(orthogonalise(keras.ops.cast(kernel, "float32"))).reshape(-1, shape[-1])

    left, _, right = np.linalg.svd(kernel.reshape(actual.shape), full_matrices=False)
    singular_values = np.diag(left.T @ actual @ right.T)
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.3


@pytest.mark.parametrize(
    ("name", "progress", "expected"),
    [
        ("triangle", [0, 0.05, 0.1, 0.55, 1, 1.2], [0, 1, 2, 1, 0, 0]),
        ("cosine", [0, 1 / 3, 0.5, 1, 1.2], [2, 1.5, 1, 0, 0]),
        ("constant", [0, 1], [2, 2]),
    ],
)
def test_learning_rate_follows_schedule(name, progress, expected):
    rates = compute_learning_rates(
        np.array(progress), 5, create_phase(rate_schedule={"name": name})
    )
    assert rates == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2, 1, 0.5, 0.25, 0.125]),
        ({"after": 3}, [2, 2, 2, 1, 0.5]),
        ({"every": 2}, [2, 2, 1, 1, 0.5]),
    ],
)
def test_learning_rate_decays_exponentially_per_epoch(options, expected):
    phase = create_phase(rate_schedule={"name": "exponential", "factor": 0.5} | options)
    assert [
        compute_learning_rates(np.zeros(1), epoch, phase)[0] for epoch in range(1, 6)
    ] == expected


def test_muon_trains_a_kernel_that_starts_at_zero():
    variants = ("zeros", "glorot_uniform", "glorot_uniform")
    hidden = [keras.layers.Dense(2, kernel_initializer=variant) for variant in variants]
    model = keras.Sequential([keras.Input((2,)), *hidden])
    steps = compile_steps(model, Muon(), keras.losses.mean_squared_error, lambda y, _: y[:, 0])

    steps(np.float32([0.1]), [np.ones((1, 4, 2), np.float32)], np.ones((1, 4, 2), np.float32), 0)

    assert np.abs(hidden[0].kernel.numpy()).min() > 0.01


def test_layer_decay_scales_steps_and_averaging_weights_them_polynomially():
    variables = [keras.Variable(np.zeros(1, np.float32)) for _ in range(3)]
    options = {"momentum": 0.0, "nesterov": False}
    phase = create_phase(layer_decay=0.01, weight_averaging=True)
    optimizer = build_optimizer(
        phase.model_copy(update={"optimizer": "sgd", "optimizer_options": options})
    )
    optimizer.learning_rate = 1.0
    for _ in range(2):
        optimizer.apply([keras.ops.full((1,), -1.0)] * 3, variables)

    factors = np.array([[0.01], [0.1], [1]])
    with optimizer.use_averaged_weights(variables):
        np.testing.assert_allclose(np.array(variables), (0.1 * 1 + 0.9 * 2) * factors, rtol=1e-6)
    np.testing.assert_allclose(np.array(variables), 2 * factors, rtol=1e-6)


def test_half_precision_inside_a_float32_model_gets_loss_scaling():
    inner = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, dtype="mixed_float16")])
    model = keras.Sequential([keras.Input((2,)), inner])
    compile_steps(model, Muon(), keras.losses.mean_squared_error, lambda y, _: y[:, 0])
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
