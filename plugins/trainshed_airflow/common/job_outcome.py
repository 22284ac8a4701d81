"""What the local and Kubernetes runners share: a job's termination and the storage check."""

from dataclasses import dataclass

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError


@dataclass(frozen=True)
class JobTermination:
    """How a job's process or pod terminated, as observed by its operator."""

    message: str
    exit_status: int | None = None
    final: bool = False
    """True if the failure is not retryable."""


JOB_CANCELLED = JobTermination(
    "The job was cancelled: its task or run was stopped in Airflow, or its worker shut down."
)


def check_shared_storage(environment: Environment, executor: str) -> None:
    """Reject a local store or SQLite database if tasks can run on different hosts."""
    is_single_host = environment.runner == "local" and executor.endswith("LocalExecutor")
    has_shared_storage = environment.store.startswith(
        "s3://"
    ) and not environment.database.startswith("sqlite")
    if not is_single_host and not has_shared_storage:
        raise InputError(
            f"Runner {environment.runner} with executor {executor} requires shared storage: "
            "results in a local directory or SQLite would be lost with the pod or worker. "
            "Set TRAINSHED_STORE to s3://bucket/prefix and TRAINSHED_DB to a Postgres URL."
        )
