"""The declaration of a pipeline step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class FanOut:
    """A group of parallel jobs of one step, each identified by its `part`."""

    task_id: str
    list_task_id: str
    """The Airflow task that lists the parts."""
    after: tuple[str, ...] = ()
    """Further steps that must end, successfully or not, before these jobs start."""


@dataclass(frozen=True, kw_only=True)
class CandidateFanOut(FanOut):
    get_part: Callable[[str, str | None], str | None]
    """Map a candidate's name and backbone to the part that serves it, or to None."""


@dataclass(frozen=True, kw_only=True)
class ResultFanOut(FanOut):
    """One part for each index of the list under `key` in the result of `step`."""

    step: str
    key: str


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    pipeline: Literal["train", "predict", "evaluate", "monitor", "import"]
    function: str
    """`module:function`. It takes an `Attempt`, and marks it done."""
    upstream: tuple[str, ...] = ()
    fan_outs: tuple[FanOut, ...] = ()
    """Empty for a step with a single job."""
    condition: str | None = None
    """`module:function` of (context, run_id, part) that returns whether the job has work."""
    project_key: str | None = None
    """The key that a project must set for the step to have work. Without it, a DAG has no task."""
    is_optional: bool = False
    """Whether the run tolerates a failed job of this step, provided that a candidate trained."""
    runs_after_failure: bool = False
    """Whether it runs even if an upstream job failed."""
    uses_gpu: bool = False
    """Whether its jobs get the GPUs, node selector and tolerations of their candidates."""
    max_gpu_count: int | None = None
    reads_source: bool = False
    """Whether it reads the project's `data`, which must then be mounted in its pod."""
    concludes_run: bool = False
    """Whether it records the run's outcome. A run that did not reach it has failed."""
    writes_report: bool = False

    def limit_gpu_count(self, gpu_count: int) -> int:
        return min(gpu_count, self.max_gpu_count or gpu_count) if self.uses_gpu else 0
