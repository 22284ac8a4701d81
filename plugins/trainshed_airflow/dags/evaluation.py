"""The evaluation DAG: score a version on a labelled source."""

from collections.abc import Collection
from typing import Any

from airflow.sdk import DAG, task

from trainshed.common.environment import Environment
from trainshed.project.definition import Project
from trainshed_airflow.common import tasks
from trainshed_airflow.dags import closing, forms
from trainshed_airflow.dags.job_tasks import build_pipeline_tasks


def build_evaluation_dag(project: Project | None, reserved_names: Collection[str] = ()) -> DAG:
    """If `project` is None, the form supplies a name, which must not be in `reserved_names`."""
    form, audit = forms.build_evaluation_form(project), project and project.audit

    @task(task_id="plan")
    def plan_evaluation_run(params: Any = None) -> str:
        from trainshed.pipeline.evaluations.planning import plan_evaluation

        with tasks.open_task_storage() as storage:
            forms.check_form_fields(params, form)
            if project is None:
                tasks.check_name_not_reserved(storage, params["name"], reserved_names, "evaluate")
            defaults = None if params["source"] else audit
            return plan_evaluation(
                storage,
                project.name if project else params["name"],
                defaults.data if defaults else params["source"],
                version=params["version"],
                against=params["against"],
                slice_columns=params["by"] or (defaults.by if defaults else ()),
                label=params["label"] or (defaults.label if defaults else None),
                target=params["target"],
                query=defaults.query if defaults else None,
                origin=tasks.get_run_origin(),
                allowed_locations=None if defaults else Environment.from_environ().data_locations,
            )

    with tasks.create_dag(
        "evaluate",
        project,
        f"Scores a version of {project.name if project else 'a one-off model'} on labelled data.",
        params=form,
        on_failure_callback=closing.close_abandoned_run,
    ) as dag:
        last_tasks = build_pipeline_tasks("evaluate", plan_evaluation_run(), project)
        last_tasks >> closing.build_finish_task(project)
    return dag
