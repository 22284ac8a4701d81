"""The recipe `mlp`: an ensemble of small dense networks for tables."""

import math
from typing import Any

from trainshed.recipes.phase import Phase
from trainshed.recipes.recipe import Recipe, TrainingTask
from trainshed.recipes.schedule_defaults import (
    clip_round,
)

# Indexed by effort. A small table gains from more members; longer training only overfits it.
MEMBER_COUNTS = (2, 4, 12)
STEP_COUNTS = (150, 300, 360)
MIN_EPOCHS = (1, 2, 8)
WIDTH, LARGE_WIDTHS = 64, (64, 128, 128)
SMALL_ROW_COUNT, LARGE_ROW_COUNT, LARGE_OUTPUT_COUNT = 5_000, 50_000, 10
MAX_EPOCHS = 60
DEPTH = 2


def get_defaults(task: TrainingTask) -> dict[str, Any]:
    """Return defaults whose `stages` hold each hidden layer's width and member count."""
    row_count, effort = task.example_count, task.effort_index
    scale = max(1, row_count / SMALL_ROW_COUNT)
    batch_size = task.candidate.batch_size or clip_round(
        2 ** round(math.log2(row_count / 32)), 32, 1024
    )
    epoch_count = STEP_COUNTS[effort] * scale**0.4 / max(1, row_count // batch_size)
    phase = Phase(
        name="train",
        epochs=clip_round(epoch_count, MIN_EPOCHS[effort], MAX_EPOCHS),
        batch_size=batch_size,
        optimizer="adamw",
        learning_rate=round(0.02 / scale**0.2, 4),
        weight_decay=round(0.5 / scale**0.7, 4),
        label_smoothing=0.0,
    )
    is_large = row_count > LARGE_ROW_COUNT or task.output_count > LARGE_OUTPUT_COUNT
    width = LARGE_WIDTHS[effort] if is_large else WIDTH
    return {"phases": (phase,), "stages": ((width, MEMBER_COUNTS[effort]),) * DEPTH}


MLP = Recipe(
    name="mlp",
    modalities=("tabular",),
    get_defaults=get_defaults,
    fit="trainshed_jobs.recipes.mlp:fit",
    version=2,
    order=50,
)
