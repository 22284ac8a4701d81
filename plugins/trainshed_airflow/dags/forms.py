"""DAG trigger forms. Input is validated and stored, never rendered as a template or executed."""

from collections.abc import Iterable
from typing import Any, get_args

from airflow.sdk import Param

from trainshed.common.errors import InputError
from trainshed.config.base import NAME_PATTERN, Effort, Scaling
from trainshed.config.policy import MAX_SUGGESTION_COUNT
from trainshed.problems.problem_type import PROBLEM_TYPE_NAMES
from trainshed.project.definition import Project, create_one_off_project
from trainshed.recipes.backbones import BACKBONES
from trainshed.recipes.recipe import RECIPES

ONE_OFF_KEYS = ("name", "data", "label", "problem_type")
LOCATION_HELP = "It must be under one of TRAINSHED_DATA_LOCATIONS."


def build_training_form(project: Project | None) -> dict[str, Any]:
    # Forms cannot reference code, so a custom model must be listed in the project file.
    project_recipes = {candidate.recipe for candidate in project.candidates} if project else ()
    recipes = [
        recipe.name
        for recipe in RECIPES
        if "model" not in recipe.options or recipe.name in project_recipes
    ]
    return {
        "recipes": _build_optional_param(
            "array",
            "Recipes",
            "Train only these. Leave empty for all of the project's candidates.",
            examples=recipes,
            items={"type": "string", "enum": recipes},
        ),
        "effort": _build_optional_param(
            "string",
            "Effort",
            "Preset for model size and training duration.",
            **_build_enum_schema(get_args(Effort)),
        ),
        "backbone": _build_optional_param(
            "string",
            "Backbone",
            "The backbone of the pretrained recipes.",
            **_build_enum_schema(BACKBONES),
        ),
        "epochs": _build_optional_param(
            "integer",
            "Epochs",
            "Passes over the training examples. Default: derived from effort and dataset size.",
            minimum=1,
        ),
        "seed": _build_optional_param(
            "integer",
            "Seed",
            "Random seed for training; does not affect the splits. Default: the project's seed.",
            minimum=0,
            maximum=2**31 - 1,
        ),
        "force": Param(
            False,
            type="boolean",
            title="Force",
            description="Train again even if the data, the settings and the code are unchanged.",
        ),
        "dry_run": Param(
            False,
            type="boolean",
            title="Dry run",
            description="Only show how the data is read, in the log of `plan`. Nothing is stored.",
        ),
    }


def pop_one_off_project(form: dict[str, Any]) -> Project:
    """Remove `ONE_OFF_KEYS` from `form`, and return the project that they describe."""
    return create_one_off_project(**{key: form.pop(key) for key in ONE_OFF_KEYS})


def build_one_off_form() -> dict[str, Any]:
    data_help = (
        "A path or s3:// URI: class directories, an archive, an .npz file or a table. "
        f"{LOCATION_HELP}"
    )
    return {
        "name": _build_name_param("The model name. It must not be used by a project file."),
        "data": Param(type="string", title="Data", description=data_help, minLength=1),
        "label": _build_optional_param(
            "string", "Label", "The column to predict, in a table or a manifest."
        ),
        "problem_type": _build_optional_param(
            "string",
            "Problem type",
            "What the label is. Default: classification.",
            **_build_enum_schema(PROBLEM_TYPE_NAMES),
        ),
        **build_training_form(None),
    }


def build_prediction_form(project: Project | None) -> dict[str, Any]:
    def build_location_param(title: str, description: str) -> Param:
        if project and project.predict:
            default_help = "Default: the value in the project file."
            return _build_optional_param(
                "string", title, f"{description} {LOCATION_HELP} {default_help}"
            )
        return Param(
            type="string", title=title, description=f"{description} {LOCATION_HELP}", minLength=1
        )

    return _build_model_name_field(project) | {
        "input": build_location_param(
            "Input", "Images or rows: a file, a directory or an s3:// prefix."
        ),
        "output": build_location_param("Output", "The .csv or .parquet file to write."),
        "version": _build_version_param(),
        "shard_size": _build_optional_param(
            "integer",
            "Shard size",
            "Images or rows per task. On a cluster the tasks run in parallel.",
            minimum=1,
        ),
        "class_costs": _build_optional_param(
            "object",
            "Class costs",
            'The cost of missing each class, such as {"defect": 3}. Default: the project\'s.',
            additionalProperties={"type": "number"},
        ),
        "max_error_rate": _build_optional_param(
            "number",
            "Maximum error rate",
            "Among predictions that are not marked for review. Default: the project's.",
            minimum=0,
            maximum=1,
        ),
        "suggestions": _build_optional_param(
            "integer",
            "Suggestions",
            "Write only this many inputs to label next, to a .csv output, instead of predictions.",
            minimum=1,
            maximum=MAX_SUGGESTION_COUNT,
        ),
    }


def build_evaluation_form(project: Project | None) -> dict[str, Any]:
    source_help = f"Labelled data, in any form that training reads. {LOCATION_HELP}"
    return _build_model_name_field(project) | {
        "source": _build_optional_param("string", "Source", f"{source_help} Default: `audit`.")
        if project and project.audit
        else Param(type="string", title="Source", description=source_help, minLength=1),
        "version": _build_version_param(),
        "against": _build_optional_param(
            "integer", "Against", "A version to compare with, on the same examples.", minimum=1
        ),
        "by": _build_optional_param(
            "array", "By", "Columns whose values are scored separately.", items={"type": "string"}
        ),
        "label": _build_label_param(),
        "target": _build_optional_param("string", "Target", "Leave empty for the first target."),
    }


def build_monitoring_form() -> dict[str, Any]:
    labels_help = f"Labelled copies of predicted inputs. {LOCATION_HELP} Default: `monitor.labels`."
    return {
        "labels": _build_optional_param("string", "Labels", labels_help),
        "label": _build_label_param(),
    }


def build_import_form(project: Project | None) -> dict[str, Any]:
    one_off_fields = {} if project else build_one_off_form()
    names = {"items": {"type": "string"}}
    return {key: one_off_fields[key] for key in ONE_OFF_KEYS if not project} | {
        "model": Param(
            type="string", title="Model", description=f"A .keras file. {LOCATION_HELP}", minLength=1
        ),
        "classes": _build_optional_param(
            "array", "Classes", "In the order of the outputs. Default: sorted by name.", **names
        ),
        "columns": _build_optional_param(
            "array", "Columns", "The columns of a model that takes one matrix, in order.", **names
        ),
        "scaling": _build_optional_param(
            "string",
            "Scaling",
            "The pixel range that the model expects. Default: the one with the lowest loss.",
            **_build_enum_schema(get_args(Scaling)),
        ),
        "trained_on": _build_optional_param(
            "string",
            "Trained on",
            f"The model's training data, or `none`. {LOCATION_HELP} Default: all of today's data.",
        ),
    }


def check_form_fields(params: Iterable[str], form: dict[str, Any]) -> None:
    if unknown_fields := set(params) - set(form):
        raise InputError(f"The form has no field {', '.join(sorted(unknown_fields))}.")


def _build_model_name_field(project: Project | None) -> dict[str, Param]:
    description = "The name of a model trained by trainshed_train."
    return {} if project else {"name": _build_name_param(description)}


def _build_version_param() -> Param:
    description = "Leave empty for the current champion."
    return _build_optional_param("integer", "Version", description, minimum=1)


def _build_label_param() -> Param:
    return _build_optional_param("string", "Label", "The label column, if not the project's.")


def _build_name_param(description: str) -> Param:
    pattern_help = "Lower-case letters, digits, - and _."
    return Param(
        type="string",
        title="Name",
        description=f"{description} {pattern_help}",
        pattern=NAME_PATTERN,
    )


def _build_enum_schema(values: Iterable[str]) -> dict[str, Any]:
    return {"enum": [None, *values], "values_display": {"null": "default"}}


def _build_optional_param(json_type: str, title: str, description: str, **schema: Any) -> Param:
    return Param(None, type=["null", json_type], title=title, description=description, **schema)
