"""Commands that set a project up and train it."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from trainshed.common.errors import InputError
from trainshed.common.extras import require_extras
from trainshed_cli.common import AsJson, Encoding, Query, open_storage_context, print_run_result
from trainshed_cli.import_errors import check_keras_import

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext
    from trainshed.results.run_result import RunResult

DATA_HELP = "Class directories, an archive, a manifest, an .npz file or a table; local or s3://."
Label = Annotated[str | None, Option(metavar="COLUMN", help="The label column.")]
ProblemTypeOption = Annotated[
    str | None, Option("--problem-type", help="classification, regression or multilabel.")
]


def run(
    project_file: Annotated[Path | None, Argument(metavar="[PROJECT.yaml]")] = None,
    data: Annotated[str | None, Option(metavar="SOURCE", help=DATA_HELP)] = None,
    name: Annotated[str | None, Option(help="The project's name, with --data.")] = None,
    label: Label = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows with one value share a split.")
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COLUMN", help="Split chronologically by it; or `none`.")
    ] = None,
    id_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that identifies a row.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Not an input; repeatable.")
    ] = None,
    encoding: Encoding = None,
    query: Query = None,
    problem_type: ProblemTypeOption = None,
    recipe: Annotated[
        list[str] | None,
        Option(
            help="scratch, augmented, features, patches, finetune, mlp, trees, ensemble or own. "
            "Repeatable."
        ),
    ] = None,
    effort: Annotated[str | None, Option(help="quick, standard or best.")] = None,
    backbone: Annotated[str | None, Option(help="The backbone of the pretrained recipes.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the training examples.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the training.")] = None,
    force: Annotated[bool, Option("--force", help="Train even if nothing has changed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train, judge and promote in this process, from a project file or from --data and --name."""
    from trainshed.config.validation import validate_config
    from trainshed.pipeline.liveness import hold_command_origin
    from trainshed.pipeline.planning import plan_training
    from trainshed.project.definition import create_one_off_project
    from trainshed.project.loader import load_project
    from trainshed.project.overrides import Overrides

    options = {"group": group, "time_column": time_column, "id_column": id_column, "ignore": ignore}
    options |= {"encoding": encoding, "query": query}
    options |= {"problem_type": problem_type}
    data_keys = {key: value for key, value in options.items() if value}
    if project_file and not (data or name or label or data_keys):
        project = load_project(project_file)
    elif data and name and not project_file:
        project = create_one_off_project(name, data, label, **data_keys)
    else:
        raise InputError("Give either a project file, or --data and --name.")
    override_values = {"effort": effort, "backbone": backbone, "epochs": epochs, "seed": seed}
    overrides = validate_config(Overrides, override_values | {"recipes": recipe, "force": force})
    require_extras("train")
    check_keras_import()
    from trainshed.pipeline.execution import run_pipeline

    context = open_storage_context()
    with hold_command_origin() as origin, redirect_stdout(sys.stderr):
        run_id = plan_training(
            context, project, overrides, origin=origin, is_one_off=not project_file
        )
        result = run_pipeline(context, run_id)
    _report_training_result(context, result, as_json)


def _report_training_result(context: "StorageContext", result: "RunResult", as_json: bool) -> None:
    if result.is_input_error:
        from trainshed.maintenance.deletion import discard_empty_project

        discard_empty_project(context, result)
    print_run_result(result, as_json)


def init(
    name: Annotated[str, Argument(help="The project's name.")],
    data: Annotated[str, Option(metavar="SOURCE", help=DATA_HELP)],
    label: Label = None,
    problem_type: ProblemTypeOption = None,
) -> None:
    """Write a commented project file, NAME.yaml, in the current directory."""
    from trainshed_cli.project_templates import write_project_file

    file = write_project_file(name, data, label, problem_type)
    print(f"Wrote {file}. Train it with: trainshed run {file}")


def demo(
    data: Annotated[str | None, Option(metavar="SOURCE", help="Your own images.")] = None,
) -> None:
    """Run the real DAG once under Airflow, at quick effort, on sample digits or your images."""
    require_extras("train", "airflow")
    check_keras_import()
    from trainshed.results.run_result import get_run_result
    from trainshed_airflow.local.embedded import run_training_dag
    from trainshed_cli.project_templates import write_demo_project

    run_id = run_training_dag(write_demo_project(data))
    context = open_storage_context()
    _report_training_result(context, get_run_result(context, run_id), as_json=False)


def up(
    port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 8080,
    projects: Annotated[Path, Option(help="The directory of project files.")] = Path(),
) -> None:
    """Start Airflow on this machine, with a DAG for each project file. Ctrl-C stops it."""
    require_extras("train", "airflow")
    check_keras_import()
    from trainshed_cli.up import serve_airflow

    serve_airflow(port, projects)
