"""The recipes `trees` and `ensemble`: boosted trees for tables, alone or with dense networks."""

from typing import Any

from trainshed.recipes.booster import ROUNDS_PER_EPOCH, Booster
from trainshed.recipes.catalog import mlp
from trainshed.recipes.phase import Phase
from trainshed.recipes.recipe import Recipe, TrainingTask
from trainshed.recipes.schedule_defaults import clip_round

# Shallow trees with fine thresholds find sharp rules; deep, randomised ones fit smooth surfaces.
SHALLOW = Booster(depth=4, border_count=1024, random_strength=1, l2_leaf_reg=1)
MEDIUM = Booster(depth=6, border_count=254, random_strength=1, l2_leaf_reg=2)
DEEP = Booster(depth=9, border_count=32, random_strength=4, l2_leaf_reg=1)
MANY_OUTPUTS = Booster(depth=6, border_count=64, random_strength=1, l2_leaf_reg=0.5)
MANY_OUTPUT_COUNT = 8
"""A leaf has a value for each output, so with more than this one booster gets the whole budget."""

# Indexed by effort.
BOOSTERS = ((MEDIUM,), (SHALLOW, DEEP), (SHALLOW, MEDIUM, DEEP))
MAX_ROUND_COUNTS = (200, 600, 2000)
CELL_BUDGETS = (4e8, 2e9, 1e10)
"""Rounds × folds × rows × outputs × columns per booster, on a table of `BUDGET_ROW_COUNT` rows."""
MAX_CROSS_VALIDATED_ROWS = (0, 2_500, 10_000)
NETWORK_COUNTS = (2, 5, 15)
EPOCH_FACTORS = ((), (4,), (10, 3))
"""Further networks train this many times longer on a small table, and are less regularised."""

BUDGET_ROW_COUNT, OVERHEAD_COLUMN_COUNT = 20_000, 12
FOLD_COUNT, CELLS_PER_SMALL_ROW = 5, 200
STEP_LENGTH, MAX_LEARNING_RATE = 70, 0.3
"""The default learning rate is `STEP_LENGTH` divided by the number of rounds."""
EARLY_STOPPING_ROUNDS = 50
MIN_EPOCH_FACTOR = 1.5


def get_tree_defaults(task: TrainingTask) -> dict[str, Any]:
    effort, row_count = task.effort_index, task.example_count
    cell_count = row_count * task.output_count * (task.input_shape[0] + OVERHEAD_COLUMN_COUNT)
    is_small = max(row_count, cell_count / CELLS_PER_SMALL_ROW) <= MAX_CROSS_VALIDATED_ROWS[effort]
    fit_count = FOLD_COUNT if is_small else 1
    budget = CELL_BUDGETS[effort] * (row_count / BUDGET_ROW_COUNT) ** 0.6 / fit_count
    epoch_count = clip_round(
        budget / cell_count / ROUNDS_PER_EPOCH, 1, MAX_ROUND_COUNTS[effort] // ROUNDS_PER_EPOCH
    )
    phase = Phase(
        name="trees",
        epochs=epoch_count,
        batch_size=row_count,
        optimizer="sgd",
        learning_rate=min(
            MAX_LEARNING_RATE, round(STEP_LENGTH / epoch_count / ROUNDS_PER_EPOCH, 3)
        ),
        weight_decay=0,
        label_smoothing=0,
        balance=False,
        early_stopping=EARLY_STOPPING_ROUNDS * max(1, effort) // ROUNDS_PER_EPOCH,
        time_limit=task.candidate.time_limit,
    )
    boosters = (MANY_OUTPUTS,) if task.output_count > MANY_OUTPUT_COUNT else BOOSTERS[effort]
    return {
        "phases": (phase,),
        "boosters": tuple(booster.limit_to_rows(row_count) for booster in boosters),
        "fold_count": FOLD_COUNT if is_small else 0,
    }


def get_ensemble_defaults(task: TrainingTask) -> dict[str, Any]:
    """The candidate's keys override the networks' phase, which is the last."""
    trees, networks = get_tree_defaults(task), mlp.get_defaults(task)
    (phase,) = networks["phases"]
    # Logits can be blended only if they assume the same class frequencies.
    phase = phase.model_copy(update={"name": "networks", "balance": False})
    # More outputs take more examples to fit, so such a table counts as a smaller one.
    size = task.example_count / max(1, task.output_count / MANY_OUTPUT_COUNT)
    scale = max(1, size / mlp.SMALL_ROW_COUNT)
    factors = [round(factor / scale**0.5, 1) for factor in EPOCH_FACTORS[task.effort_index]]
    factors = [factor for factor in factors if factor >= MIN_EPOCH_FACTOR]
    if trees["fold_count"] or len(factors) != 1:  # the shortest training suits small tables only
        factors.append(1)
    member_count = NETWORK_COUNTS[task.effort_index]
    return trees | {
        "phases": (*trees["phases"], phase),
        "epoch_factors": tuple(factors),
        "stages": tuple((width, member_count) for width, _ in networks["stages"]),
    }


TREES = Recipe(
    name="trees",
    modalities=("tabular",),
    unsupported_options=("batch_size", "optimizer", "rate_schedule", "loss"),
    get_defaults=get_tree_defaults,
    fit="trainshed_jobs.recipes.trees.recipe:fit",
    version=2,
    is_default=True,
    uses_gpu=False,
    is_gpu_checked=False,
    order=60,
)
ENSEMBLE = Recipe(
    name="ensemble",
    modalities=("tabular",),
    get_defaults=get_ensemble_defaults,
    fit="trainshed_jobs.recipes.trees.recipe:fit",
    version=2,
    is_default=True,
    is_gpu_checked=False,
    order=70,
)
