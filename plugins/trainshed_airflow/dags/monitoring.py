"""The monitoring DAG: join labels to earlier predictions, and announce a fall in the score."""

from typing import Any

from airflow.sdk import DAG, XComArg, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from trainshed.common.environment import Environment
from trainshed.common.finding_kinds.evaluation import PRODUCTION_SCORE_FELL
from trainshed.project.definition import Project
from trainshed_airflow.common import schedules, tasks
from trainshed_airflow.common.notifications import (
    build_notification_callbacks,
    set_notification_message,
)
from trainshed_airflow.dags import closing, forms
from trainshed_airflow.dags.job_tasks import build_pipeline_tasks


def build_monitoring_dag(project: Project) -> DAG | None:
    """Return None for a project without the `monitor` key."""
    if not project.monitor:
        return None
    form = forms.build_monitoring_form()

    @task(task_id="plan")
    def plan_monitoring_run(params: Any = None) -> str:
        from trainshed.pipeline.evaluations.planning import plan_monitoring

        with tasks.open_task_storage() as storage:
            forms.check_form_fields(params, form)
            return plan_monitoring(
                storage,
                project.name,
                params["labels"],
                label=params["label"],
                definition=project,
                origin=tasks.get_run_origin(),
                allowed_locations=Environment.from_environ().data_locations
                if params["labels"]
                else None,
            )

    with tasks.create_dag(
        "monitor",
        project,
        f"Scores earlier predictions of {project.name} against their labels.",
        schedule=schedules.build_timetable(project.monitor.schedule),
        params=form,
        on_failure_callback=closing.close_abandoned_run,
        max_active_runs=1,
    ) as dag:
        (
            build_pipeline_tasks("monitor", plan_monitoring_run(), project)
            >> _build_fall_task(project)
            >> closing.build_finish_task(project)
        )
    return dag


def _build_fall_task(project: Project) -> XComArg:
    """Build the `report_fall` task. Success emits the asset event, so it otherwise skips."""
    outlet = schedules.get_score_fall_asset(project.name)

    @task(outlets=[outlet], on_success_callback=build_notification_callbacks(project, "score_fall"))
    def report_fall() -> None:
        from trainshed.results.run_result import get_run_result

        with tasks.open_task_storage() as storage:
            result = get_run_result(storage, tasks.get_planned_run_id())
        fall = next((f for f in result.findings if f.kind == PRODUCTION_SCORE_FELL.name), None)
        if not (fall and result.monitoring and result.monitoring.is_fall_new):
            raise AirflowSkipException("No new label shows a fall in the champion's score.")
        payload: dict[str, Any] = {"project": project.name, "run": result.run}
        get_current_context()["outlet_events"][outlet].extra = payload
        set_notification_message(f"{project.name}: {fall.message}", **payload)

    return report_fall()
