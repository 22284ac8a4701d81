"""The recipe `own`, which trains a user-defined Keras model."""

from typing import Any

from trainshed.recipes.phase import LEARNING_RATES, Phase
from trainshed.recipes.recipe import Recipe, TrainingTask
from trainshed.recipes.schedule_defaults import EpochBudget, get_training_length

BUDGETS = (
    EpochBudget(60_000, 2, 20),
    EpochBudget(500_000, 5, 60),
    EpochBudget(2_000_000, 15, 150),
)  # by effort


def get_defaults(task: TrainingTask) -> dict[str, Any]:
    epoch_count, batch_size, _ = get_training_length(task, BUDGETS[task.effort_index], 128)
    phase = Phase(
        name="train",
        epochs=epoch_count,
        batch_size=batch_size,
        optimizer="adamw",
        learning_rate=LEARNING_RATES["adamw"],
        weight_decay=0.05,
        label_smoothing=0,
    )
    options = {key: getattr(task.candidate, key) for key in ("model", "scaling", "augment")}
    return {"phases": (phase,), **options}


CUSTOM_MODEL = Recipe(
    name="own",
    modalities=("image", "tabular"),
    options=("image_size", "augment", "model", "scaling"),
    get_defaults=get_defaults,
    fit="trainshed_jobs.recipes.custom_model.recipe:fit",
    version=1,
    is_prunable=True,
    is_gpu_checked=False,
    order=1000,
)
