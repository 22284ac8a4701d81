"""Training DAGs: one per project file, and one for one-off runs."""

from collections.abc import Collection
from typing import Any

from airflow.sdk import DAG, task

from trainshed.common.environment import Environment
from trainshed.config.validation import validate_config
from trainshed.project.definition import Project
from trainshed.project.overrides import Overrides
from trainshed_airflow.common import schedules, tasks
from trainshed_airflow.dags import announcements, closing, dry_run, forms
from trainshed_airflow.dags.gpu_pool import check_gpu_pool_capacity
from trainshed_airflow.dags.job_tasks import build_pipeline_tasks

TRIGGER_FORM_LABEL = "The trigger form"


def build_training_dag(project: Project) -> DAG:
    @task(task_id="plan")
    def plan_training_run(params: Any = None) -> str:
        from trainshed.pipeline.planning import plan_training

        form = dict(params)
        with tasks.open_task_storage() as storage:
            if form.pop("dry_run"):
                dry_run.check_and_skip(project)
            overrides = validate_config(Overrides, form, TRIGGER_FORM_LABEL)
            check_gpu_pool_capacity(project)
            return plan_training(storage, project, overrides, origin=tasks.get_run_origin())

    with tasks.create_dag(
        "train",
        project,
        f"Retrains {project.name}, and promotes the winner if it beats the champion.",
        schedule=schedules.build_training_schedule(project),
        params=forms.build_training_form(project),
        on_failure_callback=closing.close_abandoned_run,
        max_active_runs=1,
    ) as dag:
        last_tasks = build_pipeline_tasks("train", plan_training_run(), project)
        (
            last_tasks
            >> announcements.build_promotion_task(project)
            >> announcements.build_approval_request_task(project)
            >> closing.build_finish_task(project)
        )
    return dag


def build_one_off_dag(reserved_names: Collection[str]) -> DAG:
    """Build the DAG for runs without a project file, whose name must not be in `reserved_names`."""

    @task(task_id="plan")
    def plan_training_run(params: Any = None) -> str:
        from trainshed.pipeline.planning import plan_training

        form = dict(params)
        with tasks.open_task_storage() as storage:
            project = forms.pop_one_off_project(form)
            tasks.check_name_not_reserved(storage, project.name, reserved_names, "train")
            allowed_locations = Environment.from_environ().data_locations
            if form.pop("dry_run"):
                dry_run.check_and_skip(project, allowed_locations)
            return plan_training(
                storage,
                project,
                validate_config(Overrides, form, TRIGGER_FORM_LABEL),
                origin=tasks.get_run_origin(),
                is_one_off=True,
                allowed_locations=allowed_locations,
            )

    with tasks.create_dag(
        "train",
        None,
        "Trains a model on any images or table, with no project file.",
        params=forms.build_one_off_form(),
        on_failure_callback=closing.close_abandoned_run,
    ) as dag:
        (
            build_pipeline_tasks("train", plan_training_run(), None)
            >> announcements.build_promotion_task(None)
            >> closing.build_finish_task(None)
        )
    return dag
