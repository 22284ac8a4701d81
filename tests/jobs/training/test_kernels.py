import numpy as np

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.training.kernels import FusedBatchNormalization


def test_fused_batch_normalisation_matches_keras():
    x = np.random.default_rng(0).normal(3, 2, (64, 8, 8, 4)).astype(np.float32)
    variants = (FusedBatchNormalization, keras.layers.BatchNormalization)
    fused, plain = (variant(momentum=0.8, scale=False) for variant in variants)

    for training in (True, False):
        actual, expected = fused(x, training=training), plain(x, training=training)
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
