import os
import re
import subprocess
import sys
import time

import pytest

from trainshed.common.errors import InputError, TrainshedError
from trainshed_cli.gpu_check import check_gpu
from trainshed_jobs.gpu_check import measurement
from trainshed_jobs.gpu_check.utilisation import sample_utilisation

WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import typer
from trainshed_cli.gpu_check import check_gpu
typer.run(check_gpu)
"""


def run_check_on_jax(work_directory, *options):
    variables = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "TYPER_STANDARD_TRACEBACK": "1"}
    variables["TRAINSHED_STORE"] = str(work_directory / "store")
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *options]
    return subprocess.run(
        command, env=os.environ | variables, cwd=work_directory, capture_output=True, text=True
    )


def test_recipes_are_measured_on_jax_without_tensorflow(tmp_path):
    expected = ["augmented", "features", "mlp"]
    options = [f"--recipe={name}" for name in expected]
    process = run_check_on_jax(tmp_path, "--cpu", "--examples", "60", *options)

    assert process.returncode == 0, process.stderr
    recipes = re.findall(r"(?m)^(\w+): float32, [\d,]+ examples/s", process.stdout)
    assert recipes == expected
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_the_check_fails_without_a_gpu(tmp_path):
    process = run_check_on_jax(tmp_path)

    assert process.returncode == 1
    assert re.search(r"No GPU was found.*jax reports:\n.*cuda", process.stderr)


def test_a_model_that_disagrees_with_the_cpu_fails_the_check(monkeypatch):
    predict = measurement.predict_on_cpu
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(measurement, "predict_on_cpu", lambda *given: predict(*given) + 0.002)

    with pytest.raises(TrainshedError, match=r"mlp model differs from the CPU by 0\.002;"):
        check_gpu(["mlp"], cpu=True)


def test_an_unknown_recipe_is_refused():
    with pytest.raises(InputError, match="no recipe 'own'; expected scratch"):
        check_gpu(["own"])


def test_utilisation_is_that_of_the_busiest_gpu(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 9; echo 87\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    with sample_utilisation() as samples:
        deadline = time.monotonic() + 10
        while not samples and time.monotonic() < deadline:
            time.sleep(0.05)

    assert set(samples.values()) == {87}
