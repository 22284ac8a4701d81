"""Commands that score versions on labelled data, or import one."""

from typing import Annotated

from typer import Argument, Option

from trainshed.common.extras import require_extras
from trainshed_cli.common import AsJson, ProjectName, Query, print_run_result
from trainshed_cli.import_errors import check_keras_import
from trainshed_cli.models import VersionOption
from trainshed_cli.training import ProblemTypeOption

LabelOption = Annotated[
    str | None, Option(metavar="COLUMN", help="The label column, if it is not the project's.")
]


def evaluate(
    name: ProjectName,
    source: Annotated[list[str], Argument(help="Labelled data, in any form that `run` reads.")],
    version: VersionOption = None,
    against: Annotated[int | None, Option(help="A version to compare with.")] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also score each value of it, or `subfolder`; repeatable."),
    ] = None,
    label: LabelOption = None,
    target: Annotated[str | None, Option(help="The target to score, instead of the first.")] = None,
    query: Query = None,
    as_json: AsJson = False,
) -> None:
    """Score a version on labelled data, leaving out the examples that it trained on."""
    require_extras("train")
    check_keras_import()
    from trainshed.api.execution import execute_run
    from trainshed.pipeline.evaluations.planning import plan_evaluation
    from trainshed.results.run_result import EvaluationResult

    result = execute_run(
        plan_evaluation,
        name,
        source,
        version=version,
        against=against,
        slice_columns=by or (),
        label=label,
        target=target,
        query=query,
    )
    if as_json and result.evaluation:
        print(EvaluationResult.from_run(result).model_dump_json())
    else:
        print_run_result(result, as_json)


def monitor(
    name: ProjectName,
    labels: Annotated[
        list[str] | None,
        Argument(help="The labelled inputs. Default: the project's `monitor.labels`, or its data."),
    ] = None,
    label: LabelOption = None,
    query: Query = None,
    as_json: AsJson = False,
) -> None:
    """Join labels to earlier predictions, and show the true score beside the reported one."""
    from trainshed.api.execution import execute_run
    from trainshed.pipeline.evaluations.planning import plan_monitoring

    print_run_result(execute_run(plan_monitoring, name, labels, label=label, query=query), as_json)


def import_model(
    project: Annotated[str, Argument(metavar="NAME", help="A project's name or its .yaml file.")],
    model: Annotated[str, Argument(metavar="MODEL.keras", help="On disk or at s3://.")],
    data: Annotated[
        str | None, Option(metavar="SOURCE", help="The labelled data of a new project.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The label column of --data.")
    ] = None,
    problem_type: ProblemTypeOption = None,
    classes: Annotated[
        list[str] | None, Option("--class", help="Each output's name, in order; repeatable.")
    ] = None,
    columns: Annotated[
        list[str] | None, Option("--column", help="Each input column, in order; repeatable.")
    ] = None,
    scaling: Annotated[
        str | None, Option(help="Pixels as unit (0 to 1), centred (-1 to 1) or none (0 to 255).")
    ] = None,
    trained_on: Annotated[
        str | None, Option(metavar="SOURCE", help="The data that the model has seen, or `none`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make an existing Keras model the champion that challengers must beat."""
    require_extras("train")
    check_keras_import()
    from trainshed.api.execution import execute_import

    options = {"classes": classes, "columns": columns, "scaling": scaling, "trained_on": trained_on}
    data_keys = {"data": data, "label": label, "problem_type": problem_type}
    print_run_result(execute_import(project, model, data_keys, **options), as_json)
