"""Execution of a run in the calling process."""

import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from trainshed.common.errors import InputError
from trainshed.config.importing import ImportSettings
from trainshed.config.validation import validate_config
from trainshed.database.context import StorageContext
from trainshed.maintenance.deletion import discard_empty_project
from trainshed.pipeline.evaluations.importing import plan_import
from trainshed.pipeline.execution import run_pipeline
from trainshed.pipeline.liveness import close_killed_runs, hold_command_origin
from trainshed.project.definition import Project, create_one_off_project
from trainshed.project.loader import load_project
from trainshed.results.run_result import RunResult

PROJECT_FILE_SUFFIXES = (".yaml", ".yml")


def execute_run(plan: Callable[..., str], *arguments: Any, **options: Any) -> RunResult:
    """Open a run with `plan(context, *arguments, origin=..., **options)`, and execute it.

    A step's failure is returned in the result, not raised.
    """
    context = StorageContext.open()
    close_killed_runs(context)
    with hold_command_origin() as origin, redirect_stdout(sys.stderr):
        result = run_pipeline(context, plan(context, *arguments, origin=origin, **options))
    discard_empty_project(context, result)
    return result


def execute_import(
    project: str, model: str, data_keys: Mapping[str, Any], **options: Any
) -> RunResult:
    """Import `model` into a project file, a known project, or a new one of `data_keys`."""
    data_keys, options = (
        {key: value for key, value in values.items() if value} for values in (data_keys, options)
    )
    settings = validate_config(ImportSettings, {"model": model, **options})
    is_file = project.endswith(PROJECT_FILE_SUFFIXES)
    if data_keys and (is_file or "data" not in data_keys):
        raise InputError(
            f"`{next(iter(data_keys))}` describes a new project: give it with a name and --data, "
            "or give a project file or a known project's name alone."
        )
    definition: Project | str = load_project(Path(project)) if is_file else project
    if data_keys:
        definition = create_one_off_project(project, **data_keys)
    return execute_run(plan_import, definition, settings, is_one_off=bool(data_keys))
