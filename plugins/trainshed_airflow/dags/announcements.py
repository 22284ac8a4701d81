"""Tasks that emit the asset events for a new champion and for a version pending approval.

`judge` records its verdict before it writes the report, so a run can fail or be cancelled after it
has changed the registry. These tasks are teardowns, which Airflow runs in both cases. Each also
emits an event that an earlier DAG run omitted, such as after a DAG timeout.
"""

from typing import Any

from airflow.sdk import Asset, AssetAlias, XComArg, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from trainshed.project.definition import Project
from trainshed_airflow.common import schedules, tasks
from trainshed_airflow.common.notifications import build_notification_callbacks


def build_promotion_task(project: Project | None) -> XComArg:
    """Build the `promote` task. Success emits the asset event, so otherwise it is skipped."""
    asset = schedules.get_champion_asset(project.name) if project else None
    # A one-off run's name is known only at run time, so it needs an asset alias.
    outlet = asset or AssetAlias("trainshed_one_off")

    @task(
        task_id="promote",
        inlets=[asset] if asset else [],
        outlets=[outlet],
        on_success_callback=build_notification_callbacks(project, "promotion"),
    )
    def promote_winner() -> int:
        from trainshed.pipeline import completion
        from trainshed.registry.versions import get_champion
        from trainshed_airflow.common.champion_change import find_unannounced_champion_change

        run_id = tasks.get_planned_run_id()
        with tasks.open_task_storage() as storage:
            # Close the run first: a cancelled `judge` job could otherwise still record a verdict.
            name = completion.finish_run(storage, run_id).project
            version = completion.publish_run_champion(storage, run_id)
            if (
                version is None
                and asset
                and (champion := get_champion(storage, name))
                and champion.number != get_last_announced_version(asset)
                and not find_unannounced_champion_change(storage.database, name)
            ):
                version = champion.number
        if version is None:
            raise AirflowSkipException("This run promoted no version.")
        tasks.announce_promotion(name, version, outlet)
        return version

    return _make_teardown(promote_winner())


def build_approval_request_task(project: Project) -> XComArg:
    """Build the task whose asset event starts the approval DAG, once per pending version."""
    asset = schedules.get_pending_asset(project.name)

    @task(inlets=[asset], outlets=[asset])
    def request_approval() -> int:
        from trainshed.registry.versions import get_pending_version
        from trainshed.results.run_request import get_run_row

        with tasks.open_task_storage() as storage:
            run = get_run_row(storage, tasks.get_planned_run_id())
            pending_version = get_pending_version(storage, project.name)
        if not pending_version:
            raise AirflowSkipException("No version is pending approval.")
        number = pending_version.number
        # A deleted project's version numbers are reused, so the number alone is not conclusive.
        is_new = pending_version.created_at >= run.started_at
        if not is_new and number == get_last_announced_version(asset):
            raise AirflowSkipException(f"Approval of version {number} was already requested.")
        get_current_context()["outlet_events"][asset].extra = {"version": number}
        return number

    return _make_teardown(request_approval())


def _make_teardown(announcement: XComArg) -> XComArg:
    # Without `on_failure_fail_dagrun`, the upstream tasks would decide the DAG run's state.
    announcement.as_teardown(on_failure_fail_dagrun=True)
    return announcement


def get_last_announced_version(asset: Asset) -> Any:
    events = get_current_context()["inlet_events"][asset].ascending(False).limit(1)
    return next(((event.extra or {}).get("version") for event in events), None)
