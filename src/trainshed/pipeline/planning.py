"""The plan step: freeze the request and open the run."""

import secrets
from collections.abc import Sequence

from pydantic import BaseModel
from sqlalchemy import Connection, insert, select, update

from trainshed.common.errors import InputError
from trainshed.database.context import StorageContext
from trainshed.database.tables import get_utc_now, projects, runs
from trainshed.datasets.io.locations import check_location_allowed
from trainshed.pipeline.liveness import close_killed_runs
from trainshed.project.code_archive import store_code
from trainshed.project.definition import Project
from trainshed.project.overrides import Overrides
from trainshed.registry import journal
from trainshed.results.run_request import TrainingRequest


def plan_training(
    context: StorageContext,
    project: Project,
    overrides: Overrides,
    *,
    origin: str,
    is_one_off: bool = False,
    allowed_locations: Sequence[str] | None = None,
) -> str:
    """Return the id of a new training run, or of the open run that `origin` already started."""
    if allowed_locations is not None:
        for location in project.locations:
            check_location_allowed(location, allowed_locations)
    resolved_project = overrides.apply_to(project)
    modules = {candidate.module for candidate in resolved_project.candidates if candidate.module}
    request = TrainingRequest(
        project=resolved_project,
        chosen="candidates" in project.model_fields_set or bool(overrides.recipes),
        code={
            name: store_code(context.store, project.name, project.directory, name)
            for name in modules
        },
        force=overrides.force,
        allowed=None if allowed_locations is None else list(allowed_locations),
    )
    close_killed_runs(context)
    with journal.lock_project(context, project.name) as connection:
        claim_project_name(context, connection, project.name, is_one_off)
        return open_run(connection, project.name, "train", request, origin)


def claim_project_name(
    context: StorageContext, connection: Connection, name: str, is_one_off: bool
) -> None:
    """Reserve `name` for a project file, or check that a one-off run may use it."""
    project_filter = projects.c.name == name
    if not is_one_off:
        context.store.create(journal.get_project_file_marker_key(name), b"")
        connection.execute(update(projects).where(project_filter).values(has_file=True))
    elif connection.scalar(select(projects.c.has_file).where(project_filter)):
        raise InputError(
            f"The name {name!r} belongs to a project file, whose gate a one-off run "
            "would bypass. Run that file, or choose another name."
        )


def open_run(
    connection: Connection,
    project: str,
    kind: str,
    request: BaseModel,
    origin: str,
    version: int | None = None,
) -> str:
    existing_run = connection.execute(select(runs).where(runs.c.origin == origin)).first()
    if existing_run and existing_run.status == "running":
        return existing_run.id
    if existing_run:  # a cleared Airflow run starts a new run; the closed one keeps its rows
        archived_origin = f"{origin} ({existing_run.id})"
        connection.execute(
            update(runs).where(runs.c.id == existing_run.id).values(origin=archived_origin)
        )
    run_id = f"{get_utc_now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    connection.execute(
        insert(runs).values(
            id=run_id,
            project=project,
            kind=kind,
            origin=origin,
            request=request.model_dump(mode="json", exclude_unset=True),
            status="running",
            version=version,
            started_at=get_utc_now(),
        )
    )
    return run_id
