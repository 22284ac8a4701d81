import numpy as np

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.graph import run_flattened


def test_flattened_graph_has_no_nested_models_and_gives_the_same_outputs():
    left, right = keras.Input((3,), name="a"), keras.Input((3,), name="b")
    shared = keras.Sequential([keras.layers.Dense(3, name="shared")])
    inner = keras.Model({"b": right, "a": left}, [shared(left) - shared(right), left[:, :2]])
    inputs = keras.Input((3,))
    difference, prefix = inner({"a": inputs, "b": keras.layers.ReLU(name="relu")(inputs)})
    model = keras.Model(inputs, {"prefix": prefix, "difference": difference})
    operations = []

    def call_operation(operation, *args, **kwargs):
        operations.append(operation)
        return operation(*args, **kwargs)

    flattened = keras.Model(inputs, run_flattened(model, inputs, call_operation))

    names = [operation.name for operation in operations if isinstance(operation, keras.Layer)]
    assert names == ["relu", "shared", "shared"]
    values = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    for name, expected in model(values).items():
        np.testing.assert_array_equal(flattened(values)[name], expected)
