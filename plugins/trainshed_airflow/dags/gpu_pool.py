"""The Airflow pool that limits concurrent GPU use. One slot is one GPU."""

import os
from collections.abc import Iterable
from typing import Any

from trainshed.common.errors import InputError
from trainshed.pipeline.graph.step import FanOut, Step
from trainshed.project.definition import Project
from trainshed.recipes.candidate import Candidate
from trainshed_airflow.common.candidate_parts import get_candidate_parts


def get_gpu_pool_arguments(
    project: Project | None, step: Step, fan_out: FanOut | None = None
) -> dict[str, Any]:
    """Return the pool arguments of a task, or {} if it uses no GPU pool.

    Mapped task instances share their arguments, so each reserves the largest GPU count among them.
    """
    pool = os.getenv("TRAINSHED_GPU_POOL")
    if not pool or project is None:
        return {}
    candidates = [
        candidate
        for candidate, parts in get_candidate_parts(project, [fan_out] if fan_out else [])
        if parts
    ]
    gpu_count = step.limit_gpu_count(_get_max_gpu_count(project, candidates))
    return {"pool": pool, "pool_slots": gpu_count} if gpu_count else {}


def check_gpu_pool_capacity(project: Project) -> None:
    """Raise `InputError` if a task needs more slots than the pool has: it would never start."""
    gpu_count = _get_max_gpu_count(project, project.candidates)
    if (slots := os.getenv("TRAINSHED_GPU_SLOTS")) and gpu_count > int(slots):
        raise InputError(
            f"`resources` requests {gpu_count} GPUs in one pod, but the GPU pool has "
            f"{slots} slots. Reduce `gpus`, or enlarge the pool (`jobs.gpuSlots` in the chart)."
        )


def _get_max_gpu_count(project: Project, candidates: Iterable[Candidate]) -> int:
    # The trigger form can add an unlisted recipe, which uses the project-level resources.
    return max(
        [
            project.resources.gpus,
            *(project.get_resources(candidate).gpus for candidate in candidates),
        ]
    )
