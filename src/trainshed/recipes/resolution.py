"""Resolution of a candidate into complete settings for one snapshot."""

from typing import Any, get_args

from trainshed.common.errors import InputError
from trainshed.config.base import Effort
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.registry import MODALITIES
from trainshed.recipes.candidate import Candidate
from trainshed.recipes.phase import LEARNING_RATES, Phase
from trainshed.recipes.recipe import RECIPES, TrainingTask
from trainshed.recipes.settings import Settings


def resolve_settings(
    candidate: Candidate,
    snapshot: Snapshot,
    *,
    metric: str,
    min_recall: dict[str, float],
    coverage: float | None = None,
    gpus: int = 0,
    loss_weights: tuple[float, ...] = (1,),
    code: str | None = None,
    time_budget: float | None = None,
) -> Settings:
    _check_modality(candidate, snapshot.modality)
    shape = tuple(snapshot.shape)
    if candidate.image_size:
        shape = (*candidate.image_size, shape[2])
    example_count = snapshot.summary.counts["train"]
    effort_index = get_args(Effort).index(candidate.effort or "standard")
    task = TrainingTask(
        candidate,
        shape,
        example_count,
        snapshot.output_count,
        effort_index,
        gpus,
        min((counts["validation"] for counts in snapshot.summary.class_counts.values()), default=0),
        snapshot.record.detail_size if needs_detail(candidate) else None,
    )
    defaults = RECIPES[candidate.recipe].get_defaults(task)
    *earlier_phases, last_phase = defaults.pop("phases")
    phases = (*earlier_phases, _apply_overrides(last_phase, candidate))
    return Settings(
        recipe=candidate.recipe,
        seed=candidate.seed or 0,
        metric=metric,
        min_recall=min_recall,
        coverage=coverage,
        gpus=gpus,
        input_shape=shape,
        phases=tuple(_align_batch_size(phase, example_count, gpus) for phase in phases),
        loss_weights=loss_weights,
        code=code,
        time_budget=time_budget,
        **defaults,
    )


def needs_detail(candidate: Candidate) -> bool:
    """Whether the snapshot must hold its pixels at `detail_size` too."""
    is_free_size = not candidate.image_size and candidate.effort != "quick"
    return RECIPES[candidate.recipe].uses_detail and is_free_size


def is_suitable_default(candidate: Candidate, snapshot: Snapshot) -> bool:
    """Whether a candidate that the user did not name is worth training on `snapshot`."""
    recipe = RECIPES[candidate.recipe]
    has_detail = needs_detail(candidate) and snapshot.record.detail_size is not None
    return snapshot.modality in recipe.modalities and (has_detail or not recipe.uses_detail)


def _check_modality(candidate: Candidate, modality_name: str) -> None:
    modality, recipe = MODALITIES[modality_name], RECIPES[candidate.recipe]
    if modality.name not in recipe.modalities:
        supported = " or ".join(MODALITIES[name].description for name in recipe.modalities)
        names = [each.name for each in RECIPES if each.modalities == (modality.name,)]
        raise InputError(
            f"The recipe {recipe.name} is for {supported}, but the data is {modality.description}. "
            f"Use {', '.join(names)}."
        )
    for key in modality.unsupported_options:
        if getattr(candidate, key):
            raise InputError(f"`{key}` does not apply to {modality.description}. Remove it.")


def _apply_overrides(phase: Phase, candidate: Candidate) -> Phase:
    overrides: dict[str, Any] = {}
    if optimizer := candidate.optimizer:
        ratio = LEARNING_RATES[optimizer.name] / LEARNING_RATES[phase.optimizer]
        overrides["learning_rate"] = phase.learning_rate * ratio
        overrides["optimizer_options"] = optimizer.model_dump(exclude={"name"}, exclude_none=True)
        overrides["optimizer"] = optimizer.name
    if loss := candidate.loss:
        overrides |= loss.model_dump(exclude={"name"}, exclude_none=True) | {"loss": loss.name}
    shared_keys = set(Phase.model_fields) - {"name", "optimizer", "loss"}
    overrides |= candidate.model_dump(include=shared_keys, exclude_none=True)
    return Phase(**phase.model_dump() | overrides)


def _align_batch_size(phase: Phase, example_count: int, gpu_count: int) -> Phase:
    """Round the batch size down so that each GPU gets an equal shard of a batch."""
    shard_count = max(1, gpu_count)
    if example_count < shard_count:
        raise InputError(
            f"{gpu_count} GPUs can't share {example_count} training examples. Lower `gpus`."
        )
    batch_size = max(1, min(phase.batch_size, example_count) // shard_count) * shard_count
    return phase.model_copy(update={"batch_size": batch_size})
