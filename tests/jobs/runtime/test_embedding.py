import numpy as np
import pytest

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.embedding import append_embedding_output
from trainshed_jobs.runtime.inference import compute_outputs

layers = keras.layers


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("is_convolutional_head", [False, True])
def test_embedding_is_the_pooled_input_of_the_last_kernel(is_nested, is_convolutional_head):
    trunk, pooling = layers.Conv2D(5, 3), layers.GlobalAveragePooling2D()
    head = [layers.Conv2D(2, 1), pooling] if is_convolutional_head else [pooling, layers.Dense(2)]
    x = inputs = keras.Input((6, 6, 1))
    for layer in [keras.Sequential([trunk, *head])] if is_nested else [trunk, *head]:
        x = layer(x)
    model = keras.Model(inputs, layers.Softmax()(x))
    images = np.random.default_rng(0).random((3, 6, 6, 1), np.float32)
    outputs, embeddings = np.split(compute_outputs(append_embedding_output(model), images), [2], 1)
    np.testing.assert_allclose(outputs, model(images), atol=1e-6)
    np.testing.assert_allclose(embeddings, np.mean(trunk(images), axis=(1, 2)), atol=1e-6)


def test_embedding_precedes_centring_and_dropout():
    head = [layers.Rescaling(2, -5), layers.Dropout(0.5), layers.Dense(2)]
    model = keras.Sequential([keras.Input((3,)), *head])
    vectors = np.eye(3, dtype=np.float32)
    np.testing.assert_allclose(
        compute_outputs(append_embedding_output(model), vectors)[:, 2:], vectors
    )
