"""Parameter types and helpers shared by the commands."""

import getpass
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext
    from trainshed.results.run_result import RunResult

ProjectName = Annotated[str, typer.Argument(metavar="NAME", help="The project's name.")]
Encoding = Annotated[str | None, typer.Option(help="Of text that is not UTF-8, such as cp1252.")]
Query = Annotated[
    str | None, typer.Option(metavar="SQL", help="For a postgresql:// or airflow:// source.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def open_storage_context(project: str | None = None) -> "StorageContext":
    """Open the store and the database, and check that they agree about `project`, if given."""
    from trainshed.database.context import StorageContext
    from trainshed.pipeline.liveness import close_killed_runs

    context = StorageContext.open()
    close_killed_runs(context)
    if project:
        from trainshed.registry.journal import check_consistency

        check_consistency(context, project)
    return context


def get_username() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container's user may have no passwd entry
        return "unknown"


def print_run_result(result: "RunResult", as_json: bool) -> None:
    """Print the result, and raise the run's error if it failed."""
    print(result.model_dump_json() if as_json else "\n".join(result.format_lines()))
    result.raise_for_error()
