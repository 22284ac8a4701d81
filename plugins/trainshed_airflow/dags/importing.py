"""The import DAG: make an existing Keras model the champion."""

from collections.abc import Collection
from typing import Any

from airflow.sdk import DAG, task

from trainshed.common.environment import Environment
from trainshed.config.importing import ImportSettings
from trainshed.config.validation import validate_config
from trainshed.project.definition import Project
from trainshed_airflow.common import tasks
from trainshed_airflow.dags import announcements, closing, forms
from trainshed_airflow.dags.job_tasks import build_pipeline_tasks
from trainshed_airflow.dags.training import TRIGGER_FORM_LABEL


def build_import_dag(project: Project | None, reserved_names: Collection[str] = ()) -> DAG:
    """If `project` is None, the form supplies the data, and a name not in `reserved_names`."""

    @task(task_id="plan")
    def plan_import_run(params: Any = None) -> str:
        from trainshed.pipeline.evaluations.importing import plan_import

        form = dict(params)
        with tasks.open_task_storage() as storage:
            definition = project or forms.pop_one_off_project(form)
            if project is None:
                tasks.check_name_not_reserved(storage, definition.name, reserved_names, "import")
            values = {key: value for key, value in form.items() if value is not None}
            return plan_import(
                storage,
                definition,
                validate_config(ImportSettings, values, TRIGGER_FORM_LABEL),
                origin=tasks.get_run_origin(),
                is_one_off=project is None,
                allowed_locations=Environment.from_environ().data_locations,
            )

    with tasks.create_dag(
        "import",
        project,
        f"Makes an existing Keras model the champion of {project.name if project else 'a name'}.",
        params=forms.build_import_form(project),
        on_failure_callback=closing.close_abandoned_run,
    ) as dag:
        (
            build_pipeline_tasks("import", plan_import_run(), project)
            >> announcements.build_promotion_task(project)
            >> closing.build_finish_task(project)
        )
    return dag
