"""Commands that maintain the store and the database."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm

from trainshed.common.errors import InputError
from trainshed.common.extras import require_extras
from trainshed_cli.common import ProjectName, open_storage_context

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext
    from trainshed.storage import StoreEntry


def gc(
    name: Annotated[str | None, Argument(help="One project; all by default.")] = None,
    yes: Annotated[bool, Option("--yes", help="Remove the files.")] = False,
) -> None:
    """Show old checkpoints, caches, and losing or rejected models; with --yes, remove them."""
    from trainshed.pipeline.garbage_collection import collect_garbage
    from trainshed.results.overview import list_project_names

    context, has_garbage = open_storage_context(name), False
    for project in list_project_names(context.database, name):
        garbage = collect_garbage(context, project, remove=yes)
        if garbage.active_run_id:
            print(f"{project}: skipped while run {garbage.active_run_id} is in progress")
        for kind, entries in garbage.entries_by_kind.items():
            has_garbage = True
            verb = "removed" if yes else "would remove"
            print(f"{project}: {verb} {kind}, {_format_entries(entries)}")
            for directory in sorted({entry.key.rpartition("/")[0] for entry in entries}):
                print(f"  from {context.store.get_url(directory)}")
    if not has_garbage:
        print("Nothing to remove.")
    elif not yes:
        print("Nothing was removed. Add --yes to remove these.")


def recover(
    name: Annotated[str | None, Argument(help="One project; all by default.")] = None,
) -> None:
    """Repair what is missing or damaged in the store or the database, and list the rest."""
    from trainshed.common.environment import Environment
    from trainshed.maintenance.projects import list_all_projects
    from trainshed.maintenance.recovery import repair_faults
    from trainshed.maintenance.sqlite_file import check_sqlite_file

    if (fault := check_sqlite_file(Environment.from_environ().database)) and fault.repair:
        fault.repair()
        print(f"{fault.problem} {fault.outcome}")
    context, errors = open_storage_context(), []
    for project in list_all_projects(context, name):
        try:
            fault = None
            for fault in repair_faults(context, project):
                verdict = "repaired" if fault.repair else "not repaired"
                print(f"{project}: {verdict}: {fault.problem} {fault.outcome}")
            if not fault:
                print(f"{project}: nothing to repair.")
        except InputError as error:  # the other projects may still be repairable
            errors.append(str(error))
        else:
            print(f"{project}: {_describe_champion(context, project)}")
    if errors:
        raise InputError("\n".join(errors))


def _describe_champion(context: "StorageContext", project: str) -> str:
    from trainshed.registry.versions import get_champion

    if champion := get_champion(context, project):
        return f"the champion is version {champion.number}."
    return "there is no champion until the next run."


def delete(
    name: ProjectName,
    yes: Annotated[bool, Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Remove a project's models, data and records from the store and the database."""
    from trainshed.maintenance.deletion import delete_project, list_project_contents
    from trainshed.maintenance.projects import list_all_projects

    context = open_storage_context()
    list_all_projects(context, name)
    contents = list_project_contents(context, name)
    print(f"From {context.store.get_url(f'projects/{name}')}:")
    for child, entries in groupby(contents.entries, lambda entry: entry.key.split("/")[2]):
        print(f"  {child}: {_format_entries(list(entries))}")
    print("From the database:")
    for table, row_count in contents.row_counts.items():
        print(f"  {table}: {row_count:,} {'row' if row_count == 1 else 'rows'}")
    if not yes:
        confirm(f"Delete {name}, with all its models? This cannot be undone", abort=True)
    delete_project(context, name)
    print(f"Deleted {name}. If it has a project file, remove that too, or its DAG trains it again.")


def _format_entries(entries: list["StoreEntry"]) -> str:
    from rich.filesize import decimal

    noun = "file" if len(entries) == 1 else "files"
    return f"{len(entries):,} {noun}, {decimal(sum(entry.size for entry in entries))}"


def weights(
    backbones: Annotated[
        list[str] | None, Argument(help="Default: dinov2-small and dinov2-base.")
    ] = None,
) -> None:
    """Put pretrained weights in the store, for a cluster that has no internet."""
    require_extras("train")
    from trainshed.common.environment import Environment
    from trainshed.recipes.backbones import DEFAULT_BACKBONE, DEFAULT_GPU_BACKBONE, get_backbone
    from trainshed.recipes.weights import fetch_weights
    from trainshed.storage import open_store

    for backbone in backbones or ():
        try:
            get_backbone(backbone)
        except ValueError as error:
            raise InputError(f"There is no backbone {backbone!r}; {error}.") from error
    store = open_store(Environment.from_environ().store)
    for backbone in backbones or [DEFAULT_BACKBONE, DEFAULT_GPU_BACKBONE]:
        print(f"{backbone} is in {store.get_url()}, with SHA-256 {fetch_weights(store, backbone)}")


def migrate() -> None:
    """Create or upgrade the tables in the database."""
    from trainshed.common.environment import Environment
    from trainshed.database.connection import Database

    database = Database(Environment.from_environ().database)
    database.migrate()
    print(f"The database schema is at revision {database.get_schema_revision()}.")


def reader(
    role: Annotated[str, Argument(help="The role's name.")] = "trainshed_reader",
) -> None:
    """Create a Postgres role that can read the SQL views and nothing else."""
    from trainshed.database.reader_role import grant_views

    grant_views(open_storage_context().database, role)
    print(f"The role {role} can read the views. Grant it to the dashboard's database user.")
