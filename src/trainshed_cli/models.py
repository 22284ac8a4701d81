"""Commands that use, promote or roll back a project's versions."""

import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from typer import Argument, Option

from trainshed.common.errors import InputError
from trainshed.common.extras import require_extras
from trainshed.config.export_format import ExportFormat
from trainshed_cli.common import (
    AsJson,
    Encoding,
    ProjectName,
    Query,
    get_username,
    open_storage_context,
    print_run_result,
)
from trainshed_cli.import_errors import check_keras_import

VersionArgument = Annotated[int, Argument(help="The version number, from `trainshed status NAME`.")]
VersionOption = Annotated[int | None, Option(help="A version to use instead of the champion.")]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Replace an output file that Trainshed did not write.")
]
InputArgument = Annotated[str, Argument(help="An image, or any source that training reads.")]
ReasonOption = Annotated[str, Option(help="The reason, for the project's history.")]


def predict(
    name: ProjectName,
    input: InputArgument,
    output: Annotated[str, Option("--output", "-o", help="The .csv or .parquet file to write.")],
    version: VersionOption = None,
    cost: Annotated[
        list[str] | None,
        Option(metavar="CLASS=COST", help="Replaces the project's class_costs. Repeatable."),
    ] = None,
    max_error_rate: Annotated[
        float | None, Option(help="Among predictions that are not marked for review.")
    ] = None,
    fail_on_drift: Annotated[
        bool | None, Option(help="Exit with status 2 on drift, after writing the output.")
    ] = None,
    id_column: Annotated[str | None, Option(help="A table's column to copy to the output.")] = None,
    overwrite: OverwriteOption = False,
    encoding: Encoding = None,
    query: Query = None,
    as_json: AsJson = False,
) -> None:
    """Label images or a table's rows, mark those to review, and check them for drift."""
    policy_overrides = {
        "class_costs": dict(map(_parse_cost, cost)) if cost else None,
        "max_error_rate": max_error_rate,
        "fail_on_drift": fail_on_drift,
        "id_column": id_column,
    }
    options = {"version": version, "overwrite": overwrite, "encoding": encoding, "query": query}
    _run_prediction(name, input, output, as_json, policy_overrides=policy_overrides, **options)


def suggest(
    name: ProjectName,
    input: InputArgument,
    count: Annotated[int, Option("--count", "-n", help="How many inputs to pick.")],
    output: Annotated[str, Option("--output", "-o", help="The .csv file to write.")],
    version: VersionOption = None,
    overwrite: OverwriteOption = False,
    encoding: Encoding = None,
    query: Query = None,
    as_json: AsJson = False,
) -> None:
    """Pick the inputs to label next, in a file that Label Studio imports."""
    options = {"version": version, "overwrite": overwrite, "encoding": encoding, "query": query}
    _run_prediction(name, input, output, as_json, suggestion_count=count, **options)


def _parse_cost(text: str) -> tuple[str, float]:
    class_name, _, cost = text.rpartition("=")
    with suppress(ValueError):
        if class_name:
            return class_name, float(cost)
    raise InputError(f"--cost must be CLASS=NUMBER, such as defect=3, not {text!r}.")


def _run_prediction(name: str, input: str, output: str, as_json: bool, **options: Any) -> None:
    require_extras("train")
    check_keras_import()
    from trainshed.common.progress import log_progress
    from trainshed.pipeline.execution import run_pipeline
    from trainshed.pipeline.liveness import hold_command_origin
    from trainshed.pipeline.prediction_planning import plan_prediction

    context = open_storage_context(name)
    with hold_command_origin() as origin, redirect_stdout(sys.stderr):
        run_id = plan_prediction(context, name, input, output, origin=origin, **options)
        log_progress("Reading the inputs and loading the model")
        result = run_pipeline(context, run_id)
    print_run_result(result, as_json)


def export(
    name: ProjectName,
    output_directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")],
    version: VersionOption = None,
    formats: Annotated[
        list[ExportFormat] | None,
        Option(
            "--format", metavar="|".join(ExportFormat), help="Repeatable. Defaults to all three."
        ),
    ] = None,
) -> None:
    """Write the model as .keras, SavedModel and ONNX, each checked against the original."""
    formats = formats or list(ExportFormat)
    require_extras("train", *["onnx"] * (ExportFormat.ONNX in formats))
    os.environ["KERAS_BACKEND"] = "tensorflow"  # the exported preprocessing is a TensorFlow graph
    from trainshed.common.progress import log_progress
    from trainshed.registry.versions import get_version

    context = open_storage_context(name)
    model_version = get_version(context, name, version)
    log_progress(f"Loading version {model_version.number}")
    from trainshed_jobs.export.exporter import export_version

    export_version(context, model_version, output_directory, formats)
    print(f"Exported version {model_version.number} of {name} to {output_directory}.")


def explain(
    name: ProjectName,
    image: Annotated[str, Argument(help="An image file, on disk or at s3://.")],
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")] = Path(
        "explanation.html"
    ),
    version: VersionOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Render feature maps and a Grad-CAM heatmap for one image."""
    require_extras("train")
    from trainshed.common.progress import log_progress
    from trainshed.registry.champions import fetch_model_file
    from trainshed.registry.versions import get_version
    from trainshed.storage.output_files import OutputFile

    if output.suffix.lower() != ".html" or not output.parent.is_dir():
        raise InputError(f"--output must be an .html file in an existing directory: {output}")
    from trainshed.modalities.registry import MODALITIES

    context = open_storage_context(name)
    model_version = get_version(context, name, version)
    modality = MODALITIES[model_version.card.modality]
    if not modality.explain_input:
        raise InputError(
            f"Version {model_version.number} of {name} takes {modality.description}, but "
            "`explain` supports only images. "
            f"Its run's report ranks the columns: `trainshed status {name}` prints its location."
        )
    output_file = OutputFile(context.store, name, str(output), overwrite=overwrite)
    output_file.check_replaceable()
    log_progress(f"Loading version {model_version.number}")
    from trainshed.reporting.page import render_explanation

    insight = resolve_name(modality.explain_input)(fetch_model_file(context, model_version), image)
    page = render_explanation(
        f"{Path(image).name}, explained by version {model_version.number} of {name}", insight
    )
    output_file.write(page.encode(errors="backslashreplace"))
    print(f"{insight.heatmaps[0].predicted} ({insight.heatmaps[0].certainty}). Wrote {output}.")


def tensorboard(
    name: ProjectName,
    output_directory: Annotated[Path, Argument(metavar="DIR", help="The log directory.")],
) -> None:
    """Write the curves of the project's runs, finished or not, as TensorBoard logs."""
    require_extras("train")
    from trainshed.results.overview import list_project_names

    context = open_storage_context(name)
    list_project_names(context.database, name)
    from trainshed_jobs.export.tensorboard_logs import write_tensorboard_logs

    curve_count = write_tensorboard_logs(context, name, output_directory)
    print(f"Wrote {curve_count} curves. Run: tensorboard --logdir {output_directory}")


def promote(
    name: ProjectName, version: VersionArgument, why: ReasonOption = "Promoted by hand."
) -> None:
    """Make a version the champion, overriding the gate's decision."""
    from trainshed.registry import champions

    champions.promote_version(
        open_storage_context(), name, version, actor=get_username(), reason=why
    )
    print(f"Version {version} is the champion of {name}.")


def reject(
    name: ProjectName, version: VersionArgument, why: ReasonOption = "Rejected by hand."
) -> None:
    """Reject a version that is pending approval."""
    from trainshed.registry import champions

    champions.reject_version(
        open_storage_context(), name, version, actor=get_username(), reason=why
    )
    print(f"Version {version} of {name} is rejected.")


def rollback(name: ProjectName, why: ReasonOption = "Rolled back by hand.") -> None:
    """Restore the previous champion."""
    from trainshed.registry import champions

    restored_version = champions.roll_back_champion(
        open_storage_context(), name, actor=get_username(), reason=why
    )
    print(f"Version {restored_version} is the champion of {name} again.")
