"""The DAG that emits the champion's asset event for a change made outside Airflow."""

from typing import Any

from airflow.sdk import DAG, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from trainshed.project.definition import Project
from trainshed_airflow.common import schedules, tasks
from trainshed_airflow.dags.announcements import get_last_announced_version


def build_champion_event_dag(project: Project) -> DAG:
    """Airflow runs an asset's watcher only while a DAG is scheduled on that asset."""
    asset = schedules.get_champion_asset(project.name)

    @task(task_id="announce", inlets=[asset], outlets=[asset])
    def announce_champion() -> int:
        from trainshed.registry.versions import get_champion

        with tasks.open_task_storage() as storage:
            champion = get_champion(storage, project.name)
        if not champion or champion.number == get_last_announced_version(asset):
            raise AirflowSkipException("The champion has already been announced.")
        extra: dict[str, Any] = {"project": project.name, "version": champion.number}
        get_current_context()["outlet_events"][asset].extra = extra
        return champion.number

    with tasks.create_dag(
        "announce",
        project,
        f"Emits an asset event when a command changes the champion of {project.name}.",
        schedule=schedules.get_external_change_asset(project.name),
        max_active_runs=1,
    ) as dag:
        announce_champion()
    return dag
