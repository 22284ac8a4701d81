"""The train step: fit one candidate, calibrate it and save it."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.recipes.recipe import RECIPES
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.problems.objective import create_objective
from trainshed_jobs.runtime.backend import keras, require_gpus
from trainshed_jobs.runtime.compilation_cache import share_compilation_cache
from trainshed_jobs.training.saving import TrainedModel, save_model
from trainshed_jobs.training.trainer import Trainer


def train_candidate(
    store: Store,
    snapshot: Snapshot,
    settings: Settings,
    *,
    output_directory: Path,
    checkpoint_prefix: str,
    on_epoch: Callable[[dict], None],
    time_limit: float | None = None,
) -> TrainedModel:
    """`on_epoch` is called for every epoch, including those restored from a checkpoint.

    `time_limit` further limits the last phase. It may differ between attempts at one candidate.
    """
    devices = require_gpus(settings.gpus)
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(settings.seed)
    digest = hashlib.sha256((snapshot.id + settings.model_dump_json()).encode()).hexdigest()[:16]
    if time_limit:
        *earlier, last = settings.phases
        last = last.model_copy(update={"time_limit": min(time_limit, last.time_limit or math.inf)})
        settings = settings.model_copy(update={"phases": (*earlier, last)})
    trainer = Trainer(
        store,
        f"{checkpoint_prefix}/{digest}",
        on_epoch,
        settings.seed,
        create_objective(snapshot, settings),
        snapshot.get_examples("validation").truths[0],
        devices,
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    with share_compilation_cache(store, snapshot.project, settings.recipe):
        fit = resolve_name(RECIPES[settings.recipe].fit)
        network, calibration = fit(store, snapshot, settings, trainer)
        return save_model(network, calibration, snapshot, output_directory)
