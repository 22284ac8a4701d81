"""Dashboard authorization: a project requires read access to its training DAG."""

from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from airflow.models import DagModel
from fastapi import Depends, HTTPException
from sqlalchemy import Row, select

from trainshed.database.context import StorageContext
from trainshed.database.tables import projects, runs
from trainshed.pipeline.liveness import close_killed_runs
from trainshed_airflow.common.names import format_dag_id


def open_request_storage(_: GetUserDep) -> Iterator[StorageContext]:
    """Connect for one request, as a connection that has worked waits minutes for an outage."""
    storage = StorageContext.open()
    with closing(storage.database):
        close_killed_runs(storage)
        yield storage


class Viewer:
    """The authenticated user, with lookups that enforce that user's permissions."""

    def __init__(
        self, user: GetUserDep, storage: Annotated[StorageContext, Depends(open_request_storage)]
    ) -> None:
        self.user, self.storage = user, storage

    def list_visible_projects(self) -> list[str]:
        rows = self.storage.database.fetch_rows(select(projects).order_by(projects.c.name))
        return [row.name for row in rows if self._can_read_project(row)]

    def authorize_project(self, name: str) -> str:
        row = self.storage.database.fetch_first(select(projects).where(projects.c.name == name))
        if row is None:
            raise HTTPException(404, f"Project {name!r} does not exist.")
        if not self._can_read_project(row):
            raise HTTPException(403, "Read permission on this project's training DAG is required.")
        return name

    def get_authorized_run(self, run_id: str | None) -> Row[Any]:
        row = self.storage.database.fetch_first(
            select(runs).where(runs.c.id == run_id, runs.c.kind != "predict")
        )
        if row is None:
            raise HTTPException(404, "Run not found.")
        self.authorize_project(row.project)
        return row

    def _can_read_project(self, project: Row[Any]) -> bool:
        # A project with no file runs in the one-off DAG.
        dag = format_dag_id("train", project.name if project.has_file else None)
        team = DagModel.get_team_name(dag) if conf.getboolean("core", "multi_team") else None
        details = DagDetails(id=dag, team_name=team)
        return get_auth_manager().is_authorized_dag(method="GET", details=details, user=self.user)


ViewerDependency = Annotated[Viewer, Depends()]
