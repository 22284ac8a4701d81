"""Trigger that ends an approval request once it is obsolete."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from trainshed.common.errors import TrainshedError
from trainshed_airflow.common.champion_watch import POLL_INTERVAL_SECONDS, get_triggerer_database


class ApprovalExpiryTrigger(BaseTrigger):
    """Emit an event when `version` is no longer pending, or at `deadline` (a Unix time).

    A user's response needs no event: Airflow's API server resumes the task itself.
    """

    def __init__(self, project: str, version: int, deadline: float) -> None:
        super().__init__()
        self.project, self.version, self.deadline = project, version, deadline

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"project": self.project, "version": self.version, "deadline": self.deadline}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while not (reason := await asyncio.to_thread(self.find_expiry_reason)):
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        yield TriggerEvent({"expiry_reason": reason})

    def find_expiry_reason(self) -> str | None:
        from trainshed.database.tables import versions
        from trainshed.registry.versions import select_versions

        if time.time() >= self.deadline:
            return "The approval request timed out. Trigger this DAG to create a new request."
        query = select_versions(self.project).where(versions.c.number == self.version)
        try:
            row = get_triggerer_database().fetch_first(query)
        except TrainshedError as error:  # a database outage must not end the request
            self.log.warning("%s", error)
            return None
        status = row.status if row else "deleted"
        if status == "pending":
            return None
        return f"Version {self.version} is no longer pending approval: its status is {status}."
