"""The code that only a GPU selects, run on the CPU: bfloat16, data on the device, fused kernels."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CODE = """
import sys
from pathlib import Path
import numpy as np
from trainshed_jobs.runtime import backend, inference  # `inference` keeps a CPU's batch size
backend.GPUS.append("CPU")  # before the other modules that read it are imported
backend._capabilities.append(9)
from tests.images import write_shapes
from tests.jobs.helpers import create_settings, create_snapshot, run_training
from trainshed.storage import open_store
from trainshed.recipes.backbones import BACKBONES
from trainshed_jobs import backbones
from trainshed_jobs.training import checkpoints

# One transformer block has every kind of layer, and emulated bfloat16 is slow.
BACKBONES["dinov2-small"] = BACKBONES["dinov2-small"]._replace(blocks=1)
load_file = backbones.load_file
backbones.load_file = lambda path: {
    name: tensor for name, tensor in load_file(path).items()
    if ".layer." not in name or ".layer.0." in name
}

directory, recipe = Path(sys.argv[1]), sys.argv[2]
store = open_store(str(directory / "store"))
images = write_shapes(directory / "images", ("disc", "ring"), 20, 16)
shapes = create_snapshot(store, "shapes", images)
checkpoints.TIME_SHARE = np.inf
options = {"backbone": "dinov2-small"} if recipe == "finetune" else {}
settings = create_settings(shapes, recipe, gpus=1, effort="standard", epochs=2, **options)
small_network = {"stem_width": 4, "stages": ((4, 1), (8, 2))}
settings = settings.model_copy(update={"working_size": (28, 28)} if options else small_network)

def interrupt(record):
    if record["phase"] == settings.phases[-1].name:
        raise KeyboardInterrupt

expected, expected_epochs = run_training(store, shapes, settings, directory)
try:
    run_training(store, shapes, settings, directory, directory.name, interrupt)
except KeyboardInterrupt:
    pass
resumed, epochs = run_training(store, shapes, settings, directory, directory.name)
for key in ("loss", "val_loss"):
    assert [each[key] for each in epochs] == [each[key] for each in expected_epochs]
np.testing.assert_array_equal(resumed.probabilities["test"], expected.probabilities["test"])
model = backend.keras.saving.load_model(resumed.model_file)
assert all(type(each).__module__.startswith("keras.") for each in model.operations)
assert {layer.compute_dtype for layer in model.layers} == {"float32"}
"""


@pytest.mark.parametrize("recipe", ["augmented", "finetune"])
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_gpu_recipe_resumes_exactly_and_saves_plain_keras(backend, recipe, tmp_path):
    command = [sys.executable, "-c", CODE, tmp_path, recipe]
    variables = {"KERAS_BACKEND": backend, "PYTHONPATH": str(Path(__file__).parents[3])}

    process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr[-3000:]
    assert "Resuming after epoch" in process.stderr
