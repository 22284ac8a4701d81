"""Query for champion changes that no DAG has emitted an asset event for."""

from typing import Any

from sqlalchemy import Row

from trainshed.database.connection import Database
from trainshed.database.tables import history, runs
from trainshed_airflow.common.names import AIRFLOW_ORIGIN_PREFIX, AIRFLOW_USER_SUFFIX


def find_unannounced_champion_change(records: Database, project: str) -> Row[Any] | None:
    """Return the latest promotion or rollback, or None if a DAG made it and emitted the event."""
    changes = history.select().where(
        history.c.project == project, history.c.action.in_(("promoted", "rolled_back", "restored"))
    )
    change = records.fetch_first(changes.order_by(history.c.sequence.desc()).limit(1))
    if change is None or change.who.endswith(AIRFLOW_USER_SUFFIX):
        return None
    run = records.fetch_first(runs.select().where(runs.c.id == change.who.removeprefix("run ")))
    return None if run and run.origin.startswith(AIRFLOW_ORIGIN_PREFIX) else change
