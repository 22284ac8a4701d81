"""The command that shows how a source is read."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trainshed.common.errors import InputError
from trainshed_cli.common import AsJson, Encoding, Query
from trainshed_cli.training import DATA_HELP, Label

Column = Annotated[str | None, Option(metavar="COLUMN", help="As for `run`.")]


def check(
    project_file: Annotated[Path | None, Argument(metavar="[PROJECT.yaml]")] = None,
    data: Annotated[str | None, Option(metavar="SOURCE", help=DATA_HELP)] = None,
    label: Label = None,
    group: Column = None,
    time_column: Column = None,
    id_column: Column = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="As for `run`.")] = None,
    problem_type: Annotated[str | None, Option(help="As for `run`.")] = None,
    encoding: Encoding = None,
    query: Query = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The contact sheet's HTML file. Default: a temporary file."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how the data is read: classes, splits, columns and findings. Stores nothing."""
    from trainshed.project.definition import create_one_off_project
    from trainshed.project.loader import load_project
    from trainshed.reporting.source_check import check_source

    options = {"label": label, "group": group, "time_column": time_column, "id_column": id_column}
    options |= {"problem_type": problem_type, "encoding": encoding, "query": query}
    data_keys: dict = {key: value for key, value in (options | {"ignore": ignore}).items() if value}
    if project_file and not (data or data_keys):
        project = load_project(project_file)
    elif data and not project_file:
        project = create_one_off_project("check", data, **data_keys)
    else:
        raise InputError("Give either a project file, or --data.")
    result = check_source(project, output=output)
    print(result.model_dump_json() if as_json else "\n".join(result.format_lines()))
