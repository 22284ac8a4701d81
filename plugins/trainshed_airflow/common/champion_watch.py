"""Trigger for champion changes made outside Airflow, such as by `trainshed rollback`."""

import asyncio
from collections.abc import AsyncIterator
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from trainshed.common.environment import Environment

if TYPE_CHECKING:
    from trainshed.database.connection import Database

POLL_INTERVAL_SECONDS = 15


class ChampionChangeTrigger(BaseEventTrigger):
    """Poll the database and emit an event for each external champion change.

    The asset state stores the last emitted sequence number, so a restart emits no duplicate.
    """

    def __init__(self, project: str) -> None:
        super().__init__()
        self.project = project

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"project": self.project}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        state: Any = self.asset_state_store
        last_sequence = await state.aget("sequence")
        while True:
            # Sleep first: Airflow restarts a failed trigger immediately.
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            change = await asyncio.to_thread(_poll_champion_change, self.project)
            if change and change.sequence != last_sequence:
                yield TriggerEvent({"project": self.project, "version": change.version})
                await state.aset("sequence", last_sequence := change.sequence)


def _poll_champion_change(project: str) -> Any:
    from trainshed_airflow.common.champion_change import find_unannounced_champion_change

    return find_unannounced_champion_change(get_triggerer_database(), project)


@cache
def get_triggerer_database() -> "Database":
    from trainshed.database.connection import Database

    return Database(Environment.from_environ().database)
