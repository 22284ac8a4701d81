"""Assets and timetables that schedule a project's DAGs."""

from typing import Any

from airflow.sdk import Asset, AssetAny, AssetOrTimeSchedule, AssetWatcher, CronTriggerTimetable

from trainshed.config.schedule import PROMOTION_SCHEDULE
from trainshed.project.definition import Project
from trainshed_airflow.common.champion_watch import ChampionChangeTrigger


def get_champion_asset(project: str) -> Asset:
    """Return the asset that receives an event when the champion of `project` changes."""
    return Asset(f"trainshed://{project}/champion", group="model")


def get_pending_asset(project: str) -> Asset:
    """Return the asset that receives an event when a version becomes pending approval."""
    return Asset(f"trainshed://{project}/pending", group="model")


def get_score_fall_asset(project: str) -> Asset:
    """Return the asset that receives an event when new labels show a fall in production."""
    return Asset(f"trainshed://{project}/score-fall", group="model")


def build_timetable(
    schedule: str | tuple[str, ...] | None,
) -> CronTriggerTimetable | AssetAny | None:
    if schedule is None:
        return None
    if isinstance(schedule, str):
        return CronTriggerTimetable(schedule, timezone="UTC")
    return AssetAny(*map(_get_asset_reference, schedule))


def build_training_schedule(project: Project) -> Any:
    timetable = build_timetable(project.schedule)
    if not (project.monitor and project.monitor.retrain):
        return timetable
    fall = get_score_fall_asset(project.name)
    if isinstance(timetable, CronTriggerTimetable):
        return AssetOrTimeSchedule(timetable=timetable, assets=fall)
    return fall if timetable is None else timetable | fall


def build_prediction_schedule(project: Project | None) -> Any:
    if not (project and project.predict):
        return None
    if project.predict.schedule == PROMOTION_SCHEDULE:
        return get_champion_asset(project.name)
    return build_timetable(project.predict.schedule)


def get_external_change_asset(project: str) -> Asset:
    """Return the asset that receives an event when a command changes the champion."""
    watcher = AssetWatcher(f"trainshed_{project}", ChampionChangeTrigger(project))
    return Asset(f"trainshed://{project}/changed-by-command", group="model", watchers=[watcher])


def _get_asset_reference(asset: str) -> Any:
    """Reference an asset: redeclaring another DAG's asset under a second name deactivates it."""
    return Asset.ref(uri=Asset(asset).uri) if "://" in asset else Asset.ref(name=asset)
