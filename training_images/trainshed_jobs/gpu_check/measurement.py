"""Trains one recipe on generated data and measures it."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.recipes.candidate import Candidate
from trainshed.recipes.recipe import RECIPES
from trainshed.recipes.resolution import resolve_settings
from trainshed.recipes.weights import copy_stored_weights
from trainshed.storage import Store, open_store
from trainshed_jobs.gpu_check.cpu_reference import predict_on_cpu
from trainshed_jobs.gpu_check.data import write_images, write_table
from trainshed_jobs.gpu_check.utilisation import sample_utilisation
from trainshed_jobs.runtime.backend import select_fast_policy
from trainshed_jobs.runtime.inference import Predictor
from trainshed_jobs.training.candidate import train_candidate

COMPARED_EXAMPLE_COUNT = 32
FLOAT32_RECIPES = ("features", "mlp")


@dataclass(frozen=True)
class Measurement:
    precision: str
    examples_per_second: float
    utilisation_percent: float | None
    cpu_difference: float
    """The largest difference between a probability on this device and on the CPU."""


def measure_recipe(
    recipe: str,
    weights_store: Store,
    work_directory: Path,
    *,
    gpu_count: int,
    example_count: int,
    epoch_count: int,
) -> Measurement:
    """Writes only below `work_directory`, where recipes share data and embeddings."""
    store = open_store(str(work_directory / "store"))
    is_table = "image" not in RECIPES[recipe].modalities
    source = work_directory / ("table.csv" if is_table else "images")
    if not source.exists():
        (write_table if is_table else write_images)(source, example_count)
    data = DataSettings(data=str(source), label="label" if is_table else None)
    snapshot = take_snapshot(store, source.stem, data)
    candidate = Candidate(recipe=recipe, epochs=epoch_count, seed=0)
    settings = resolve_settings(
        candidate, snapshot, metric="accuracy", min_recall={}, gpus=gpu_count
    )
    if settings.backbone:
        copy_stored_weights(weights_store, store, settings.backbone)

    phase = settings.phases[-1]
    epoch_ends: list[float] = []

    def record_epoch(record: dict) -> None:
        if record["phase"] == phase.name:
            epoch_ends.append(time.monotonic())

    with sample_utilisation() as samples:
        model_file = train_candidate(
            store,
            snapshot,
            settings,
            output_directory=work_directory / recipe,
            checkpoint_prefix=f"checkpoints/{recipe}",
            on_epoch=record_epoch,
        ).model_file
    start, end = epoch_ends[0], epoch_ends[-1]  # excludes the first epoch, which compiles
    percentages = [value for timestamp, value in samples.items() if start <= timestamp <= end]
    epoch_size = snapshot.summary.counts["train"] // phase.batch_size * phase.batch_size

    predictor = Predictor(model_file)
    test = snapshot.get_model_inputs(predictor.card, "test")
    inputs = test[np.unique(np.linspace(0, len(test) - 1, COMPARED_EXAMPLE_COUNT, dtype=int))]
    differences = np.abs(
        predictor.predict_probabilities(inputs) - predict_on_cpu(model_file, inputs)
    )
    return Measurement(
        precision="float32" if recipe in FLOAT32_RECIPES else select_fast_policy(),
        examples_per_second=epoch_size * (len(epoch_ends) - 1) / (end - start),
        utilisation_percent=float(np.mean(percentages)) if gpu_count and percentages else None,
        cpu_difference=float(differences.max()),
    )
