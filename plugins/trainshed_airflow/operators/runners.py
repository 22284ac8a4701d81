"""Select the job operator for the configured runner."""

from typing import Any

from airflow.sdk import XComArg

from trainshed.common.environment import Environment
from trainshed_airflow.operators.local_job import LocalJob
from trainshed_airflow.operators.pod_job import PodJob

JOB_OPERATORS: dict[str, Any] = {"local": LocalJob, "kubernetes": PodJob}


def build_job_task(step: str, parts: XComArg | None = None, **operator_arguments: Any) -> Any:
    """Build the task for `step`, mapped over `parts` if given, on the configured runner."""
    operator = JOB_OPERATORS[Environment.from_environ().runner]
    operator_arguments = {
        "task_id": step,
        "step": step,
        **operator.RETRY_ARGUMENTS,
        **operator_arguments,
    }
    if parts is None:
        return operator(**operator_arguments)
    return operator.partial(map_index_template="{{ task.part }}", **operator_arguments).expand(
        part=parts
    )
