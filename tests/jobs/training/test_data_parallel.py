"""Data-parallel training, with two logical CPU devices standing in for GPUs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CODE = """
import json, sys
from pathlib import Path
import numpy as np
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from tests.jobs.helpers import compute_accuracy, create_settings, run_training
from trainshed.modalities.snapshotting import open_snapshot
from trainshed.project.code_archive import store_code
from trainshed.storage import open_store
from trainshed_jobs.training import checkpoints, candidate
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.training.train_step import mirror_variables, compile_steps

store, directory = open_store(sys.argv[1]), Path(sys.argv[3])
shapes = open_snapshot(store, "shapes", sys.argv[2])
candidate.require_gpus = lambda count: [f"/cpu:{number}" for number in range(count)]
checkpoints.TIME_SHARE = np.inf
sizes, dense = set(), keras.layers.Dense.call
def record_batch_size(layer, inputs, training=None):
    if training:
        sizes.add(inputs.shape[0])
    return dense(layer, inputs)
keras.layers.Dense.call = record_batch_size

def train_on_devices(settings, gpus, *arguments):
    sizes.clear()
    settings = settings.model_copy(update={"gpus": gpus})
    result, epochs = run_training(store, shapes, settings, directory, *arguments)
    return {"test": result.probabilities["test"].ravel().tolist(), "sizes": list(sizes),
            "losses": [each["loss"] for each in epochs],
            "accuracy": compute_accuracy(result, shapes)}

def evict(record):
    if record["epoch"] == 2:
        raise KeyboardInterrupt

with mirror_variables(["/cpu:0", "/cpu:1"]):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, dtype="mixed_float16")])
    steps = compile_steps(model, keras.optimizers.SGD(), keras.losses.huber, lambda y, _: y[:, 0])
before = model.get_weights()[0]
steps(np.float32([1]), [np.float32([[[0], [6e4]]])], np.zeros((1, 2, 1), np.float32), 0)
assert model.get_weights()[0] == before, "a step that overflows on the second device is skipped"

clipping = {"name": "sgd", "global_clipnorm": 0.5}
code = store_code(store, "shapes", directory, "mine")
custom = create_settings(shapes, "own", model="mine:net", code=code, epochs=4, optimizer=clipping)
try:
    train_on_devices(custom, 2, "mirrored", evict)
except KeyboardInterrupt:
    pass
augmented = create_settings(shapes, "augmented")
runs = [(custom, 1), (custom, 2, "mirrored"), (augmented, 2)]
print(json.dumps([train_on_devices(*arguments) for arguments in runs]))
"""
MODEL = """
import keras
def net(shape, targets):
    hidden = keras.layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
    last = keras.layers.Dense(3, "softmax")
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), hidden, last])
"""


def test_two_devices_split_each_batch_and_match_one_device(store, shapes, tmp_path):
    (tmp_path / "mine.py").write_text(MODEL)
    command = [sys.executable, "-c", CODE, store.get_url(), shapes.id, tmp_path]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}

    output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout

    one, two_and_resumed, recipe = json.loads(output)
    assert (one["sizes"], two_and_resumed["sizes"]) == ([16], [8])
    assert two_and_resumed["losses"] == pytest.approx(one["losses"], rel=1e-3)
    assert two_and_resumed["test"] == pytest.approx(one["test"], abs=1e-3)
    assert recipe["accuracy"] >= 0.9
