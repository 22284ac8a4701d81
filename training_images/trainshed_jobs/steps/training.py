"""The embed and train steps. Keras is imported late, after the step has logged its start."""

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.progress import log_progress
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.pipeline.attempts import Attempt, get_run_prefix
from trainshed.pipeline.model_records import record_epoch, record_model
from trainshed.pipeline.step_state import get_step_state
from trainshed.pipeline.steps.min_recall import reuse_weights
from trainshed.pipeline.steps.pruning import Pruner
from trainshed.pipeline.steps.snapshot import (
    get_untrained_settings,
    open_run_snapshot,
)
from trainshed.recipes.settings import Settings

if TYPE_CHECKING:
    from trainshed.modalities.image.snapshot import ImageSnapshot


def run_embed_step(attempt: Attempt) -> None:
    log_progress(f"Loading {attempt.part}")
    from trainshed_jobs.recipes.embed import compute_embeddings

    all_settings = get_untrained_settings(attempt).values()
    candidates = [settings for settings in all_settings if settings.backbone == attempt.part]
    attempt.record_gpu_count(gpu_count=max(settings.gpus for settings in candidates))
    snapshot = cast("ImageSnapshot", open_run_snapshot(attempt))  # only images have backbones
    compute_embeddings(attempt.context.store, snapshot, candidates)
    with attempt.open_transaction() as connection:
        attempt.mark_done(connection)


def run_train_step(attempt: Attempt) -> None:
    settings = get_untrained_settings(attempt)[attempt.part]
    embedding = get_step_state(attempt.context, attempt.run_id, "embed", settings.backbone or "")
    if embedding.status == "failed":
        raise (InputError if embedding.final else TrainshedError)(embedding.error)

    store, snapshot = attempt.context.store, open_run_snapshot(attempt)
    if reuse_weights(attempt, snapshot, settings):
        return
    checkpoints = f"{get_run_prefix(attempt.project, attempt.run_id)}/checkpoints/{attempt.part}"
    with Pruner(attempt, settings, snapshot) as pruner:
        _train_model(attempt, snapshot, settings, checkpoints, pruner)
    for entry in list(store.list(checkpoints)):
        store.delete(entry.key)


def _train_model(
    attempt: Attempt, snapshot: Snapshot, settings: Settings, checkpoints: str, pruner: Pruner
) -> None:
    pruner.check_rivals()
    time_limit = pruner.allocate_time()
    log_progress(f"Training {attempt.part}")
    from trainshed_jobs.runtime import backend
    from trainshed_jobs.training.candidate import train_candidate

    def on_epoch(record: dict) -> None:
        record_epoch(attempt, record)
        pruner.check_epoch(record)

    attempt.record_gpu_count(gpu_count=settings.gpus)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
        trained = train_candidate(
            attempt.context.store,
            snapshot,
            settings,
            output_directory=Path(directory),
            checkpoint_prefix=checkpoints,
            on_epoch=on_epoch,
            time_limit=time_limit,
        )
        record_model(
            attempt,
            snapshot,
            settings,
            trained.model_file,
            trained.probabilities,
            parameters=trained.parameter_count,
            seconds=time.monotonic() - started,
            hardware=backend.get_hardware_info(),
        )
