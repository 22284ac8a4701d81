"""`trainshed doctor`: check a run's dependencies, and print a remedy for each failure."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from trainshed.common.environment import Environment
from trainshed.common.errors import TrainshedError
from trainshed.common.extras import require_extras

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext


def doctor(
    name: Annotated[str | None, typer.Argument(help="One project; all by default.")] = None,
) -> None:
    """Check the store, the database, the cluster and each project's files; print the remedies."""
    checks: dict[str, Callable[[], str]] = {"store": _check_store, "records": _check_database}
    if Environment.from_environ().runner == "kubernetes":
        require_extras("airflow")
        from trainshed_airflow.operators.cluster_checks import CLUSTER_CHECKS

        checks |= CLUSTER_CHECKS
    passed = {label: _run_check(label, check) for label, check in checks.items()}
    if passed["store"] and passed["records"]:
        passed |= {label: _run_check(label, check) for label, check in _get_project_checks(name)}
    if not all(passed.values()):
        raise typer.Exit(1)


def _run_check(name: str, check: Callable[[], str]) -> bool:
    try:
        print(f"ok      {name}: {check()}")
    except TrainshedError as error:
        print(f"FAILED  {name}: {error}")
        return False
    return True


def _check_store() -> str:
    from trainshed.storage import open_store
    from trainshed.storage.conformance import check_conditional_writes

    location = Environment.from_environ().store
    try:
        check_conditional_writes(open_store(location))
    except (TrainshedError, OSError) as error:
        raise TrainshedError(
            f"{error}\n        Check TRAINSHED_STORE and, for S3, the AWS_* variables."
        ) from None
    return f"{location} can be written and read"


def _check_database() -> str:
    from trainshed.database.connection import Database
    from trainshed.maintenance.sqlite_file import check_sqlite_file

    database = Database(Environment.from_environ().database)
    if fault := check_sqlite_file(Environment.from_environ().database):
        raise TrainshedError(f"{fault.problem} Restore it, or run `trainshed recover`.")
    try:
        revision = database.get_schema_revision()
    except TrainshedError as error:
        raise TrainshedError(f"{str(error).strip()}\n        Check TRAINSHED_DB.") from None
    if revision is None and Environment.from_environ().runner == "kubernetes":
        raise TrainshedError("reachable, but empty. Run `trainshed migrate`.")
    if revision is None:
        return "reachable and empty; the first run or `trainshed migrate` creates the tables"
    database.ensure_schema()
    return f"reachable, with schema {database.get_schema_revision()}"


def _get_project_checks(name: str | None) -> Iterator[tuple[str, Callable[[], str]]]:
    from trainshed.database.connection import Database
    from trainshed.database.context import StorageContext
    from trainshed.maintenance.projects import list_all_projects
    from trainshed.storage import open_store

    environment = Environment.from_environ()
    has_projects = name or any(open_store(environment.store).list_directories("projects"))
    # Opening the context would create the tables of an empty installation.
    if has_projects or Database(environment.database).get_schema_revision():
        context = StorageContext.open()
        for project in list_all_projects(context, name):
            yield f"project {project}", partial(_check_project, context, project)


def _check_project(context: "StorageContext", project: str) -> str:
    """Fail if `recover` has work to do. A fault that it cannot repair is a warning."""
    from trainshed.maintenance.recovery import find_faults

    faults = list(find_faults(context, project))
    problems = [fault.problem for fault in faults if fault.repair]
    warnings = [f"Warning: {fault.problem} {fault.outcome}" for fault in faults if not fault.repair]
    if problems:
        remedy = f"Restore from a backup, or run `trainshed recover {project}`."
        raise TrainshedError("\n        ".join([*problems, *warnings, remedy]))
    summary = "it can train" if warnings else "its files are intact and match the database"
    return "\n        ".join([summary, *warnings])
