"""The prediction DAG: shard the input, predict each shard in a job, and merge the results."""

from collections.abc import Collection
from typing import Any

from airflow.sdk import DAG, task

from trainshed.common.environment import Environment, resolve_location
from trainshed.common.errors import InputError
from trainshed.config.policy import PredictionPolicy
from trainshed.datasets.io.locations import check_location_allowed
from trainshed.project.definition import Project
from trainshed_airflow.common import schedules, tasks
from trainshed_airflow.dags import closing, forms
from trainshed_airflow.dags.job_tasks import build_pipeline_tasks
from trainshed_airflow.operators.pod_spec import PodSettings, check_output_is_persistent

OUTPUT_CHANGING_FIELDS = ("input", "version", "class_costs", "max_error_rate", "suggestions")


def build_prediction_dag(project: Project | None, reserved_names: Collection[str] = ()) -> DAG:
    """Build the prediction DAG.

    If `project` is None, the form supplies the model name, which must not be in `reserved_names`.
    """
    defaults = project.predict if project else None
    form = forms.build_prediction_form(project)

    @task(task_id="plan")
    def plan_prediction_run(params: Any = None) -> str:
        from trainshed.pipeline.prediction_planning import plan_prediction

        allowed_locations = Environment.from_environ().data_locations
        with tasks.open_task_storage() as storage:
            forms.check_form_fields(params, form)
            if project is None:
                tasks.check_name_not_reserved(storage, params["name"], reserved_names, "predict")
            form_locations = {
                key: resolve_location(params[key]) for key in ("input", "output") if params[key]
            }
            for location in form_locations.values():
                check_location_allowed(location, allowed_locations)
            policy_overrides = {
                "class_costs": params["class_costs"] or None,  # the form may send an empty object
                "max_error_rate": params["max_error_rate"],
            }
            changed = [key for key in OUTPUT_CHANGING_FIELDS if params[key] not in (None, "", {})]
            if changed and "output" not in form_locations:
                raise InputError(
                    f"`output` is required when `{changed[0]}` is set, so that the "
                    "project's default output is not overwritten."
                )
            effective = (defaults.model_dump() if defaults else {}) | form_locations
            if Environment.from_environ().runner == "kubernetes":
                check_output_is_persistent(effective["output"], PodSettings.from_environment())
            return plan_prediction(
                storage,
                project.name if project else params["name"],
                effective["input"],
                effective["output"],
                version=params["version"],
                origin=tasks.get_run_origin(),
                allowed_locations=[*allowed_locations, effective["input"]]
                if form_locations
                else None,
                shard_size=params["shard_size"] or (defaults.shard_size if defaults else None),
                query=None if "input" in form_locations else effective.get("query"),
                overwrite=bool(defaults and defaults.overwrite and not form_locations),
                policy=PredictionPolicy.from_project(project) if project else None,
                policy_overrides=policy_overrides,
                suggestion_count=params["suggestions"],
            )

    with tasks.create_dag(
        "predict",
        project,
        f"Runs batch prediction with {project.name if project else 'a one-off model'}.",
        schedule=schedules.build_prediction_schedule(project),
        params=form,
        on_failure_callback=closing.close_abandoned_run,
        max_active_runs=1,  # runs can share an output file, and the later one must write last
    ) as dag:
        last_tasks = build_pipeline_tasks("predict", plan_prediction_run(), project)
        last_tasks >> closing.build_finish_task(project)
    return dag
