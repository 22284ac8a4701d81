"""The recipes `features`, `patches` and `finetune`, which start from a pretrained backbone."""

import math
from typing import Any

from trainshed.config.augmentation import Augmentation
from trainshed.recipes.backbones import (
    Backbone,
    get_backbone,
    select_backbone_name,
    uses_gpu_defaults,
)
from trainshed.recipes.phase import LEARNING_RATES, Phase
from trainshed.recipes.recipe import Recipe, TrainingTask
from trainshed.recipes.schedule_defaults import (
    EpochBudget,
    get_batch_size,
    get_training_length,
)
from trainshed.recipes.settings import Size

HEAD_BUDGET = EpochBudget(40_000, 4, 30)
PATCH_HEAD_BUDGET = EpochBudget(12_000, 4, 40)
# `patches` is cross-validated if a class has fewer validation examples.
MIN_VALIDATION_COUNT, FOLD_COUNT = 30, 4
# Tuples of three are indexed by effort.
FINETUNE_BUDGETS = (
    EpochBudget(2_000, 1, 2),
    EpochBudget(8_000, 1, 4),
    EpochBudget(30_000, 2, 8),
)
FULL_FINETUNE_BUDGETS = (
    EpochBudget(2_000, 1, 2),
    EpochBudget(18_000, 3, 20),
    EpochBudget(54_000, 6, 40),
)
MIN_SIDES = (32, 64, 96)
# The first layer's learning rate relative to the last's, when a whole backbone is fine-tuned.
LAYER_DECAY = 0.05
FULL_FINETUNE_AUGMENTATION = Augmentation(
    flip="auto", shift=0.1, rotation=15, zoom=0.25, brightness=0.2, contrast=0.2, saturation=0.2
)


def get_features_defaults(task: TrainingTask) -> dict[str, Any]:
    name = select_backbone_name(task.candidate.backbone, task.candidate.effort, task.gpu_count)
    head = Phase(
        name="head",
        epochs=HEAD_BUDGET.get_epoch_count(task.example_count),
        batch_size=get_batch_size(task.example_count, 256),
        optimizer="adamw",
        learning_rate=LEARNING_RATES["adamw"],
        weight_decay=0.1,
        label_smoothing=0.0,
    )
    return {
        "backbone": name,
        "working_size": _get_working_size(task, get_backbone(name)),
        "phases": (head,),
    }


def get_patches_defaults(task: TrainingTask) -> dict[str, Any]:
    defaults = get_features_defaults(task)
    backbone, (head,) = get_backbone(defaults["backbone"]), defaults["phases"]
    epoch_count, batch_size, _ = get_training_length(task, PATCH_HEAD_BUDGET, 32)
    lengths = {"epochs": epoch_count, "batch_size": batch_size}
    phase = head.model_copy(update={"name": "patches", "learning_rate": 0.01} | lengths)
    # `finetune` caches the same block's output.
    defaults |= {"patch_block": backbone.blocks - backbone.unfreeze, "phases": (head, phase)}
    if task.min_validation_count < MIN_VALIDATION_COUNT:
        defaults["fold_count"] = FOLD_COUNT
    if task.detail_size and math.prod(task.detail_size) > math.prod(defaults["working_size"]):
        shape = (*task.detail_size, task.input_shape[2])
        defaults |= {"detail_shape": shape, "detail_size": task.detail_size}
    return defaults


def get_finetune_defaults(task: TrainingTask) -> dict[str, Any]:
    candidate, defaults = task.candidate, get_features_defaults(task)
    backbone = get_backbone(defaults["backbone"])
    is_full = uses_gpu_defaults(candidate.effort, task.gpu_count) and not candidate.unfreeze
    budget = (FULL_FINETUNE_BUDGETS if is_full else FINETUNE_BUDGETS)[task.effort_index]
    epoch_count, batch_size, step_count = get_training_length(task, budget, 64)
    explicit = (candidate.epochs, candidate.unfreeze, candidate.learning_rate, candidate.augment)
    phase = Phase(
        name="finetune",
        epochs=epoch_count,
        optional=not any(explicit) and candidate.effort != "best",
        batch_size=batch_size,
        optimizer="adamw",
        # A short run cannot warm up, nor recover from a first step at the full rate.
        learning_rate=backbone.learning_rate * min(1, step_count / 100),
        layer_decay=LAYER_DECAY if is_full else 1,
        weight_averaging=is_full,
        weight_decay=0.05,
        label_smoothing=0.1,
    )
    return defaults | {
        "unfreeze": backbone.blocks if is_full else candidate.unfreeze or backbone.unfreeze,
        "full_finetune": is_full,
        "augment": candidate.augment or (FULL_FINETUNE_AUGMENTATION if is_full else None),
        "phases": (*defaults["phases"], phase),
    }


def _get_working_size(task: TrainingTask, backbone: Backbone) -> Size:
    """Return the size that the backbone sees. Tiny images are enlarged to suit its features.

    The example count has no influence, so cached embeddings stay valid as the data grows.
    """
    effort = -1 if uses_gpu_defaults(task.candidate.effort, task.gpu_count) else task.effort_index
    size = task.input_shape[:2]
    side = target_side = math.sqrt(math.prod(size))
    if not task.candidate.image_size:
        target_side = min(backbone.sides[effort], max(2 * side, MIN_SIDES[effort]))
    # A transformer drops the pixels beyond its last whole patch.
    step = backbone.stride if backbone.family == "dinov2" else 1
    height, width = (
        max(backbone.stride, step * round(length * target_side / side / step)) for length in size
    )
    return height, width


FEATURES = Recipe(
    name="features",
    modalities=("image",),
    options=("image_size", "backbone"),
    get_defaults=get_features_defaults,
    fit="trainshed_jobs.recipes.pretrained:fit",
    version=1,
    is_default=True,
    order=30,
)
PATCHES = Recipe(
    name="patches",
    modalities=("image",),
    options=("image_size", "backbone"),
    get_defaults=get_patches_defaults,
    fit="trainshed_jobs.recipes.patches:fit",
    version=2,
    is_default=True,
    uses_detail=True,
    order=35,
)
FINETUNE = Recipe(
    name="finetune",
    modalities=("image",),
    options=("image_size", "backbone", "unfreeze", "augment"),
    get_defaults=get_finetune_defaults,
    fit="trainshed_jobs.recipes.pretrained:fit",
    version=1,
    is_default=True,
    is_prunable=True,
    order=40,
)
