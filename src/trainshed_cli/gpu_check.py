"""The command that checks a machine's GPU."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.extras import require_extras

if TYPE_CHECKING:
    from trainshed_jobs.gpu_check.measurement import Measurement

TOLERANCE = 1e-3  # in probability


def check_gpu(
    recipe_names: Annotated[
        list[str] | None,
        Option("--recipe", metavar="NAME", help="Check only this recipe. Repeatable."),
    ] = None,
    cpu: Annotated[bool, Option("--cpu", help="Run on the CPU instead.")] = False,
    example_count: Annotated[
        int | None,
        Option("--examples", min=60, help="Examples to generate: 6000, or 150 with --cpu."),
    ] = None,
    epoch_count: Annotated[
        int | None, Option("--epochs", min=2, help="Epochs for each recipe: 20, or 2 with --cpu.")
    ] = None,
) -> None:
    """Train each recipe briefly on the GPU, and compare the saved models with the CPU."""
    require_extras("train")
    from trainshed.common.environment import Environment
    from trainshed.recipes.recipe import RECIPES
    from trainshed.storage import open_store
    from trainshed_jobs.gpu_check.cpu_reference import CPU_ONLY

    recipes = [recipe.name for recipe in RECIPES if recipe.is_gpu_checked]
    if unknown := [name for name in recipe_names or () if name not in recipes]:
        raise InputError(f"There is no recipe {unknown[0]!r}; expected {', '.join(recipes)}.")
    if cpu:
        os.environ.update(CPU_ONLY)  # before the backend is imported
    from trainshed_jobs.gpu_check.measurement import measure_recipe
    from trainshed_jobs.runtime.backend import get_hardware_info
    from trainshed_jobs.runtime.gpu_diagnosis import diagnose_missing_gpus

    machine = get_hardware_info()
    if not (cpu or machine["gpus"]):
        raise TrainshedError(
            "No GPU was found. Check NVIDIA's driver and the CUDA packages, or pass --cpu."
            + diagnose_missing_gpus(machine["backend"])
        )
    device = machine["processor"] if cpu else machine["gpus"][0]
    print(f"Device: {device}, with the {machine['backend']} backend", flush=True)
    weights_store = open_store(Environment.from_environ().store)
    failures = []
    with tempfile.TemporaryDirectory(prefix="trainshed-") as work_directory:
        for recipe in (name for name in recipes if name in (recipe_names or recipes)):
            try:
                measurement = measure_recipe(
                    recipe,
                    weights_store,
                    Path(work_directory),
                    gpu_count=0 if cpu else 1,
                    example_count=example_count or (150 if cpu else 6000),
                    epoch_count=epoch_count or (2 if cpu else 20),
                )
            except Exception as error:  # a backend's errors share no narrower base class
                failures.append(f"{recipe} failed with {type(error).__name__}: {error}")
                continue
            print(f"{recipe}: {_format_measurement(measurement)}", flush=True)
            if not measurement.cpu_difference <= TOLERANCE:
                failures.append(
                    f"The saved {recipe} model differs from the CPU by "
                    f"{measurement.cpu_difference:.2g}; expected at most {TOLERANCE}."
                )
    if failures:
        raise TrainshedError("\n".join(failures))
    print(f"Every saved model agrees with the CPU to {TOLERANCE}.")


def _format_measurement(measurement: "Measurement") -> str:
    percent = measurement.utilisation_percent
    return (
        f"{measurement.precision}, {measurement.examples_per_second:,.0f} examples/s, "
        f"GPU utilisation {'not measured' if percent is None else f'{percent:.0f}%'}, "
        f"difference from the CPU {measurement.cpu_difference:.0e}"
    )
