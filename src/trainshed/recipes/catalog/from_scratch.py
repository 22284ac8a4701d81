"""The recipes `scratch` and `augmented`: a residual convnet from random weights."""

import math
from functools import partial
from typing import Any

from trainshed.config.augmentation import Augmentation
from trainshed.recipes.backbones import (
    uses_gpu_defaults,
)
from trainshed.recipes.phase import LEARNING_RATES, Phase
from trainshed.recipes.recipe import Recipe, TrainingTask
from trainshed.recipes.schedule_defaults import (
    EpochBudget,
    clip_round,
    get_training_length,
)
from trainshed.recipes.settings import Size

# Tuples of three are indexed by effort.
SCRATCH_BUDGETS = (
    EpochBudget(60_000, 1, 10),
    EpochBudget(200_000, 3, 12),
    EpochBudget(500_000, 6, 30),
)
AUGMENTED_BUDGETS = (
    EpochBudget(60_000, 1, 15),
    EpochBudget(950_000, 5, 50),
    EpochBudget(2_500_000, 15, 150),
)
GPU_AUGMENTED_BUDGETS = (
    EpochBudget(60_000, 1, 15),
    EpochBudget(1_080_000, 5, 100),
    EpochBudget(3_600_000, 15, 300),
)
EASY_EPOCH_FRACTION = 0.22
"""The fraction of the epochs to run if the first is already almost perfect on validation."""
MIN_SIDE, MAX_SIDES = 16, (64, 128, 128)
WIDTHS = ((8, 16, 32, 32, 80), (16, 32, 64, 96, 192), (32, 48, 96, 192, 384))
# The width of the stem, then the width and depth of the last three stages, by effort.
GPU_NETWORKS = {
    1: (32, ((64, 2), (256, 3), (256, 3))),
    2: (64, ((128, 3), (384, 3), (512, 3))),
}

# Strong augmentation helps only in a run that is long enough to overfit.
LONG_RUN_EPOCHS = 25
LIGHT_AUGMENTATION = Augmentation(flip="auto", shift=0.07)
STRONG_AUGMENTATION = Augmentation(
    flip="auto", shift=0.12, rotation=12, zoom=0.2, brightness=0.15, contrast=0.15, saturation=0.2
)


def get_defaults(task: TrainingTask, *, augments: bool) -> dict[str, Any]:
    candidate, effort, (height, width, _) = task.candidate, task.effort_index, task.input_shape
    is_large = uses_gpu_defaults(candidate.effort, task.gpu_count)
    size = (height, width)
    if not candidate.image_size:
        # An integer factor makes the resizing a plain average of blocks.
        factor = math.ceil(math.sqrt(height * width) / MAX_SIDES[effort])
        size = (max(MIN_SIDE, height // factor), max(MIN_SIDE, width // factor))
    augmented_budgets = GPU_AUGMENTED_BUDGETS if is_large else AUGMENTED_BUDGETS
    budget = (augmented_budgets if augments else SCRATCH_BUDGETS)[effort]
    epoch_count, batch_size, step_count = get_training_length(
        task, budget, 512 if is_large else 256
    )
    phase = Phase(
        name="train",
        epochs=epoch_count,
        epochs_if_easy=None if candidate.epochs else math.ceil(epoch_count * EASY_EPOCH_FRACTION),
        batch_size=batch_size,
        optimizer="muon",
        # A longer run converges as well at a lower rate, with less noise.
        learning_rate=round(LEARNING_RATES["muon"] * min(1, (300 / step_count) ** (1 / 3)), 4),
        weight_decay=0.05,
        label_smoothing=0.1,
    )
    augmentation = STRONG_AUGMENTATION if epoch_count >= LONG_RUN_EPOCHS else LIGHT_AUGMENTATION
    stem_width, stages = (
        _get_gpu_network(size, effort) if is_large else (0, _get_stages(size, effort))
    )
    return {
        "working_size": size,
        "stem_width": stem_width,
        "stages": stages,
        "augment": (candidate.augment or augmentation) if augments else None,
        "phases": (phase,),
    }


def _get_stages(size: Size, effort: int) -> tuple[tuple[int, int], ...]:
    """Return (width, depth) per stage, halving the side until it is about 4."""
    stage_count = clip_round(math.log2(math.sqrt(size[0] * size[1]) / 4), 2, 6)
    *early, middle, last = WIDTHS[effort]
    skipped = 0 if stage_count > len(early) + 1 else 1  # small images can afford a wider start
    early_widths = [*early, early[-1]][skipped:][: stage_count - 2]
    return (*((width, 1) for width in early_widths), (middle, 2 if effort else 1), (last, 2))


def _get_gpu_network(size: Size, effort: int) -> tuple[int, tuple[tuple[int, int], ...]]:
    """Return the stem width and the stages. Large images get thin stages instead of a stem."""
    stem_width, stages = GPU_NETWORKS[effort]
    count = len(_get_stages(size, effort))
    if count <= len(stages):
        return stem_width, stages[-count:]
    return 0, ((stem_width, 1),) * (count - len(stages)) + stages


SCRATCH = Recipe(
    name="scratch",
    modalities=("image",),
    options=("image_size",),
    get_defaults=partial(get_defaults, augments=False),
    fit="trainshed_jobs.recipes.from_scratch:fit",
    version=1,
    is_default=True,
    is_prunable=True,
    order=10,
)
AUGMENTED = Recipe(
    name="augmented",
    modalities=("image",),
    options=("image_size", "augment"),
    get_defaults=partial(get_defaults, augments=True),
    fit="trainshed_jobs.recipes.from_scratch:fit",
    version=1,
    is_default=True,
    is_prunable=True,
    order=20,
)
