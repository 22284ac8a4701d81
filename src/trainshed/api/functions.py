"""The public functions. Each raises `InputError` for bad input, and `TrainshedError` otherwise."""

import os
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from trainshed.api.execution import PROJECT_FILE_SUFFIXES, execute_import, execute_run
from trainshed.api.sources import open_caller_source
from trainshed.common.errors import InputError
from trainshed.common.extras import require_extras
from trainshed.config.validation import validate_config
from trainshed.pipeline.evaluations.planning import plan_evaluation, plan_monitoring
from trainshed.pipeline.planning import plan_training
from trainshed.pipeline.prediction_planning import plan_prediction
from trainshed.project.definition import Project
from trainshed.project.loader import load_project
from trainshed.project.overrides import Overrides
from trainshed.results.run_result import EvaluationResult, RunResult

PathLike = str | os.PathLike[str]


def train(
    data: Any, labels: Any = None, *, name: str | None = None, label: str | None = None, **keys: Any
) -> RunResult:
    """Train, judge and promote, as `trainshed run` does.

    Args:
        data: A project file; a source's location; or images or a table in memory.
        labels: One label per example, for data in memory that has no label column.
        name: The project's name, unless `data` is a project file.
        label: The label column of a table or a manifest.
        **keys: `recipes`, `effort`, `backbone`, `epochs`, `seed` and `force`; and, without a
            project file, any key of one.
    """
    require_extras("train")
    options = {key: keys.pop(key) for key in Overrides.model_fields if key in keys}
    overrides = validate_config(Overrides, options)
    if isinstance(data, str | os.PathLike) and os.fspath(data).endswith(PROJECT_FILE_SUFFIXES):
        if name or label or keys or labels is not None:
            raise InputError(
                f"With a project file, only {', '.join(Overrides.model_fields)} may be given."
            )
        return execute_run(plan_training, load_project(Path(data)), overrides).raise_for_error()
    if not name:
        raise InputError("Give `name`, or a project file as `data`.")
    with open_caller_source(name, data, labels, label) as source:
        project = validate_config(Project, {"name": name, **source._asdict(), **keys})
        project = project.resolve_paths(Path.cwd())
        return execute_run(plan_training, project, overrides, is_one_off=True).raise_for_error()


def evaluate(
    name: str,
    data: Any,
    labels: Any = None,
    *,
    version: int | None = None,
    against: int | None = None,
    by: str | Sequence[str] = (),
    label: str | None = None,
    target: str | None = None,
    query: str | None = None,
) -> EvaluationResult:
    """Score a version on labelled `data`, as `trainshed evaluate` does. See `train` for `data`."""
    require_extras("train")
    with open_caller_source(name, data, labels, label, "scored") as source:
        result = execute_run(
            plan_evaluation,
            name,
            source.data,
            version=version,
            against=against,
            slice_columns=[by] if isinstance(by, str) else by,
            label=source.label,
            target=target,
            query=query,
        )
    return EvaluationResult.from_run(result.raise_for_error())


def monitor(
    name: str,
    data: Any = None,
    labels: Any = None,
    *,
    label: str | None = None,
    query: str | None = None,
) -> RunResult:
    """Join labelled `data` to earlier prediction runs, as `trainshed monitor` does."""
    if data is None:
        return execute_run(plan_monitoring, name, label=label, query=query).raise_for_error()
    with open_caller_source(name, data, labels, label, "scored") as source:
        return execute_run(
            plan_monitoring, name, source.data, label=source.label, query=query
        ).raise_for_error()


def import_model(
    name: PathLike,
    model: PathLike,
    *,
    data: Any = None,
    labels: Any = None,
    label: str | None = None,
    classes: Sequence[str] = (),
    columns: Sequence[str] = (),
    scaling: str | None = None,
    trained_on: PathLike | None = None,
    **keys: Any,
) -> RunResult:
    """Make the `.keras` file `model` the champion, as `trainshed import` does.

    `data`, `labels`, `label` and `keys` define a project without a file, as for `train`.
    """
    require_extras("train")
    name, model = os.fspath(name), os.fspath(model)
    options = {"classes": classes, "columns": columns, "scaling": scaling}
    options |= {"trained_on": os.fspath(trained_on or "")}
    if data is None:
        return execute_import(name, model, keys | {"label": label}, **options).raise_for_error()
    with open_caller_source(name, data, labels, label) as source:
        return execute_import(name, model, keys | source._asdict(), **options).raise_for_error()


def load(model: PathLike, version: int | None = None) -> Any:
    """Load a project's champion or `version`, or an export's directory or `.keras` file."""
    return resolve_name("trainshed_jobs:load")(model, version)


def predict(
    model: PathLike,
    inputs: Any,
    output: PathLike | None = None,
    *,
    version: int | None = None,
    **policy: Any,
) -> Any:
    """Return `load(model, version).predict(inputs)`: a list with an answer for each input.

    With `output`, run `trainshed predict` on the location `inputs` instead, and return its
    `RunResult`. Only such a run is recorded, checked for drift and logged for `monitor`. It takes
    `class_costs`, `max_error_rate`, `fail_on_drift` and `id_column` in place of the project's.
    """
    if output is None:
        if policy:
            raise InputError(f"`{next(iter(policy))}` applies only with `output`.")
        return load(model, version).predict(inputs)
    if not isinstance(inputs, str | os.PathLike):
        raise InputError("With `output`, `inputs` must be the location of a file or a directory.")
    require_extras("train")
    arguments = [os.fspath(path) for path in (model, inputs, output)]
    return execute_run(
        plan_prediction, *arguments, version=version, policy_overrides=policy
    ).raise_for_error()


def suggest(
    name: str, inputs: PathLike, count: int, output: PathLike, *, version: int | None = None
) -> RunResult:
    """Write the `count` inputs to label next to the CSV file `output`, like `trainshed suggest`."""
    require_extras("train")
    arguments = [os.fspath(path) for path in (name, inputs, output)]
    result = execute_run(plan_prediction, *arguments, version=version, suggestion_count=count)
    return result.raise_for_error()
