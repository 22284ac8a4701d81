"""Finalize the database record of a DAG run, whatever its outcome."""

import logging
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from trainshed.common.environment import Environment
from trainshed.project.definition import Project
from trainshed_airflow.common import names, tasks
from trainshed_airflow.common.notifications import (
    build_notification_callbacks,
    set_notification_message,
)
from trainshed_airflow.dags import dry_run

if TYPE_CHECKING:
    pass

log = logging.getLogger(__name__)


def build_finish_task(project: Project | None) -> Any:
    """Build the final task. As a teardown, it also runs if a user marks the DAG run as failed."""

    @task(
        task_id="finish",
        trigger_rule=TriggerRule.ALL_DONE,
        on_failure_callback=build_notification_callbacks(project, "failure"),
    )
    def finalize_dag_run() -> dict[str, Any]:
        from trainshed.maintenance.deletion import discard_empty_project
        from trainshed.pipeline import completion

        ti = get_current_context()["ti"]
        with tasks.open_task_storage() as storage:
            # `plan` may have been killed after creating the run but before pushing its XCom.
            run = completion.find_run(storage, tasks.get_run_origin())
            if run_id := run.id if run and run.status == "running" else ti.xcom_pull("plan"):
                result = completion.finish_run(storage, run_id)
                _delete_orphaned_pods(run_id)
                for line in result.format_lines():
                    log.info("%s", line)
                if result.status != "failed":
                    return {"run": run_id, "status": result.status}
                error = result.error
                if project is None and result.is_input_error:
                    discard_empty_project(storage, result)
            elif ti.xcom_pull("plan", key=dry_run.XCOM_KEY):
                return {"run": None, "status": "checked"}
            else:
                error = ti.xcom_pull("plan", key="error") or "Task `plan` failed; see its log."
        set_notification_message(f"{ti.dag_id} failed: {error}", run=run_id)
        raise AirflowFailException(error)

    return finalize_dag_run().as_teardown(on_failure_fail_dagrun=True)


def close_abandoned_run(context: Context) -> None:
    """Finalize the run if its `finish` task was killed or skipped, such as by a DAG timeout."""
    from trainshed.pipeline import completion

    storage = tasks.open_shared_storage()
    run = completion.find_run(
        storage, names.format_dag_run_origin(context["dag"].dag_id, context["run_id"])
    )
    end_date = getattr(context.get("dag_run"), "end_date", None)
    # Callbacks are asynchronous: a DAG run cleared in the meantime has created a new run.
    if run and run.status == "running" and not (end_date and end_date < run.started_at):
        completion.finish_run(storage, run.id)


def _delete_orphaned_pods(run_id: str) -> None:
    if Environment.from_environ().runner == "kubernetes":
        from trainshed_airflow.operators.pod_operator import delete_run_pods

        try:
            delete_run_pods(run_id)
        except Exception:  # the outcome is unaffected: pods of a finalized run cannot write
            log.exception("Failed to delete the orphaned pods of run %s.", run_id)
