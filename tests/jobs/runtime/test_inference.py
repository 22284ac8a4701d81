import numpy as np
import pytest

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import compute_outputs, select_batch_size


@pytest.mark.parametrize("count", [0, 1, 2048, 2049, 5000])
def test_compute_outputs_preserves_row_order_across_batches(count):
    x = keras.Input((1,))
    model = keras.Model(x, keras.layers.Rescaling(2)(x))
    values = np.arange(count, dtype=np.float32)[:, None]

    assert select_batch_size(model, 5000) == 2048
    np.testing.assert_array_equal(compute_outputs(model, values), 2 * values)


def test_rows_keep_a_large_batch_size_whatever_the_rank_of_their_activations():
    x = keras.Input((8,))
    assert select_batch_size(keras.Model(x, keras.layers.Reshape((2, 2, 2))(x)), 5000) == 2048


def test_batch_size_grows_with_weight_count_unless_mostly_padding():
    x = keras.Input((512, 512))
    model = keras.Model(x, keras.layers.Dense(32)(keras.layers.Flatten()(x)))

    assert [select_batch_size(model, examples) for examples in (1, 100, 1000)] == [8, 8, 16]
