"""Settings and lightweight worker tasks shared by all DAGs.

Pipeline code is imported inside the tasks, so that DAG parsing loads no database library.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Asset, AssetAlias, get_current_context, task
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError
from trainshed.project.definition import Project
from trainshed_airflow.common import names
from trainshed_airflow.common.job_outcome import check_shared_storage
from trainshed_airflow.common.notifications import set_notification_message
from trainshed_airflow.common.schedules import get_champion_asset

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext

# The retries cover a restart of the database or the store.
WORKER_RETRY_ARGUMENTS = {"retries": 4, "retry_delay": timedelta(seconds=15)}

command_origin: str | None = None
"""Set when a CLI command runs the DAG, so that the run is finalized if the command is killed."""


@contextmanager
def create_dag(
    action: str, project: Project | None, description: str, params: Any = None, **dag_arguments: Any
) -> Iterator[DAG]:
    name = project.name if project else None
    with DAG(
        names.format_dag_id(action, name),
        description=description,
        tags=["trainshed", *filter(None, [name])],
        catchup=False,
        # No backfill: every run reads today's data, and a backfill ignores `max_active_runs`.
        allowed_run_types=["scheduled", "asset_triggered", "manual", "operator_triggered"],
        is_paused_upon_creation=False,
        default_args={"owner": "trainshed", **WORKER_RETRY_ARGUMENTS},
        auto_register=False,
        **dag_arguments,
    ) as dag:
        yield dag
    dag.params = params  # set last: copying params into each task doubles the parse time


@contextmanager
def open_task_storage() -> Iterator["StorageContext"]:
    """Yield the `StorageContext`. An `InputError` in the block fails the task without a retry."""
    try:
        yield open_shared_storage()
    except InputError as error:
        get_current_context()["ti"].xcom_push("error", str(error))
        raise AirflowFailException(str(error)) from None


def open_shared_storage() -> "StorageContext":
    from trainshed.database.context import StorageContext

    check_shared_storage(Environment.from_environ(), conf.getlist("core", "executor")[0])
    return StorageContext.open()


def get_run_origin() -> str:
    context = get_current_context()
    return command_origin or names.format_dag_run_origin(context["dag"].dag_id, context["run_id"])


def get_planned_run_id() -> str:
    """Return the database id of this DAG run; skip the task if `plan` created no run."""
    if run_id := get_current_context()["ti"].xcom_pull("plan"):
        return run_id
    raise AirflowSkipException("No run was planned.")


def check_name_not_reserved(
    storage: "StorageContext", name: str, reserved_names: Collection[str], action: str
) -> None:
    """Raise `InputError` if a project file uses `name`.

    Such a project must run in its own DAG, which has its settings and Airflow permissions.
    """
    from trainshed.database.tables import projects

    project_row = storage.database.fetch_first(projects.select().where(projects.c.name == name))
    if name in reserved_names or (project_row and project_row.has_file):
        raise InputError(
            f"The name {name!r} belongs to a project file. Trigger "
            f"{names.format_dag_id(action, name)}."
        )


@task
def list_step_parts(step: str, fan_out: str) -> list[str]:
    from trainshed.pipeline import step_state

    with open_task_storage() as storage:
        return step_state.list_step_parts(storage, get_planned_run_id(), step, fan_out)


def announce_promotion(project: str, version: int, outlet: Asset | AssetAlias) -> None:
    """Set the asset event and the notification that are sent if the task succeeds."""
    payload: dict[str, Any] = {"project": project, "version": version}
    events = get_current_context()["outlet_events"][outlet]
    if isinstance(outlet, AssetAlias):
        events.add(get_champion_asset(project), extra=payload)
    else:
        events.extra = payload
    set_notification_message(f"{project}: version {version} is the new champion.", **payload)
