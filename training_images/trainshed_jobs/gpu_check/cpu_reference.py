"""Runs a saved model on the CPU, in a new process: a backend selects its devices only once."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from trainshed.common.errors import TrainshedError

CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}


def predict_on_cpu(model_file: Path, inputs: np.ndarray) -> np.ndarray:
    input_file, output_file = (model_file.with_name(f"{name}.npy") for name in ("input", "output"))
    np.save(input_file, inputs)
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, model_file, input_file, output_file],
        env=os.environ | CPU_ONLY | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise TrainshedError(f"The saved model fails on the CPU:\n{process.stderr[-2000:]}")
    return np.asarray(np.load(output_file))


if __name__ == "__main__":
    from trainshed_jobs.runtime.loading import load_model

    np.save(sys.argv[3], load_model(Path(sys.argv[1]))(np.load(sys.argv[2])))
