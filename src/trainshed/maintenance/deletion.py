"""Deletion of a project from the store and the database."""

import re
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    delete,
    false,
    func,
    or_,
    select,
    tuple_,
)

from trainshed.common.errors import InputError
from trainshed.database.context import StorageContext
from trainshed.database.tables import metadata, projects, runs
from trainshed.pipeline.garbage_collection import find_abandoned_runs
from trainshed.registry import journal
from trainshed.registry.champions import get_champion_key
from trainshed.results.run_result import RunResult
from trainshed.storage import StoreEntry

# What a run may write under `projects/NAME/` before it commits its first ledger entry.
REFUSED_RUN_KEY_PATTERN = re.compile(
    r"has-project-file|code/[0-9a-f]{64}\.zip|data/blobs/[0-9a-f]{64}"
    r"|data/snapshots/\w+/(snapshot\.json|[0-9a-f]{8}/index\.csv|pixels-[\w-]+\.npz)"
)


class ProjectContents(NamedTuple):
    entries: list[StoreEntry]
    row_counts: dict[str, int]
    """By table name; tables without rows of the project are omitted."""


def list_project_contents(context: StorageContext, project: str) -> ProjectContents:
    """Return what `delete_project` would remove; raise `InputError` if it would refuse."""
    with context.database.transaction(writes=False) as connection:
        _check_deletable(context, connection, project)
        row_counts = _count_rows(connection, project)
    return ProjectContents(list(context.store.list(f"projects/{project}")), row_counts)


def delete_project(context: StorageContext, project: str) -> None:
    """Remove the project's files and rows. If it is interrupted, a second call completes it."""
    with journal.lock_project(context, project, is_checked=False) as connection:
        _check_deletable(context, connection, project)
        _delete_files_and_rows(context, connection, project)


def discard_empty_project(context: StorageContext, result: RunResult) -> None:
    """Remove the project if its only run, `result`, was refused before it stored any data.

    No user confirms this, so any other file keeps the project: its directory may be a user's.
    """
    if not result.is_input_error:
        return
    project, prefix = result.project, f"projects/{result.project}/"
    with journal.lock_project(context, project, is_checked=False) as connection:
        run_ids = connection.scalars(select(runs.c.id).where(runs.c.project == project)).all()
        keys = (entry.key.removeprefix(prefix) for entry in context.store.list(prefix))
        if (
            run_ids == [result.run]
            and all(map(REFUSED_RUN_KEY_PATTERN.fullmatch, keys))
            and not any(journal.compare_histories(context, project))
        ):
            _delete_files_and_rows(context, connection, project)


def build_project_filter(table: Table, project: str) -> ColumnElement[bool]:
    """Select the rows of `table` that reference the project through a chain of foreign keys."""
    if table is projects:
        return projects.c.name == project
    return or_(
        false(),
        *(
            tuple_(*key.columns).in_(
                select(*(element.column for element in key.elements)).where(
                    build_project_filter(key.referred_table, project)
                )
            )
            for key in table.foreign_key_constraints
            if key.referred_table is not table
        ),
    )


def _check_deletable(context: StorageContext, connection: Connection, project: str) -> None:
    journal.compare_histories(context, project)  # raises if they are two unrelated projects
    active_runs = select(runs.c.id).where(
        runs.c.project == project,
        runs.c.status == "running",
        runs.c.id.not_in(find_abandoned_runs(context, project)),
    )
    if run_id := connection.scalar(active_runs):
        raise InputError(
            f"Run {run_id} of {project!r} is in progress, so nothing was deleted. Wait for it, "
            "interrupt its command, or mark it as failed in Airflow."
        )


def _count_rows(connection: Connection, project: str) -> dict[str, int]:
    counts = {
        table.name: connection.scalar(
            select(func.count()).select_from(table).where(build_project_filter(table, project))
        )
        for table in metadata.sorted_tables
    }
    return {name: count for name, count in counts.items() if count}


def _delete_files_and_rows(context: StorageContext, connection: Connection, project: str) -> None:
    for table in reversed(metadata.sorted_tables):
        connection.execute(delete(table).where(build_project_filter(table, project)))
    # Before the models, so that an interruption does not leave it naming a missing one.
    context.store.delete(get_champion_key(project))
    context.store.delete_directory(f"projects/{project}")
