"""The DAG in which a user approves or rejects a pending model version."""

import textwrap
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Context, Param, task
from airflow.sdk.exceptions import AirflowSkipException, TaskAwaitingInput

from trainshed.project.definition import Project
from trainshed_airflow.common import names, schedules, tasks
from trainshed_airflow.common.approval_watch import ApprovalExpiryTrigger
from trainshed_airflow.common.notifications import build_notification_callbacks

APPROVAL_TIMEOUT = timedelta(days=14)
# High, so that without a triggerer, which ends obsolete requests, none blocks the newest.
MAX_OPEN_APPROVAL_REQUESTS = 1000


class VersionApprovalOperator(ApprovalOperator):
    """Request approval of the pending version.

    Templating is disabled because the body contains user-supplied class names.
    """

    template_fields = ()

    def __init__(self, *, project: str, **operator_arguments: Any) -> None:
        super().__init__(subject=project, **operator_arguments)
        self.project = project

    def execute(self, context: Context) -> None:
        pending_version = context["ti"].xcom_pull("find_pending")
        number = pending_version["number"]
        self.subject = f"{self.project}: make version {number} the champion?"
        wrapped_reason = textwrap.fill(pending_version["reason"], 80)
        self.body = textwrap.indent(wrapped_reason, "    ")  # renders as a Markdown code block
        # A task that awaits input resumes only on a response. A deferred one also has a trigger.
        with suppress(TaskAwaitingInput):
            super().execute(context)
        deadline = time.time() + APPROVAL_TIMEOUT.total_seconds()
        self.defer(
            trigger=ApprovalExpiryTrigger(self.project, number, deadline),
            method_name="execute_complete",
        )

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if reason := event.get("expiry_reason"):
            self.log.info("%s", reason)
            raise AirflowSkipException(reason)
        response = super(ApprovalOperator, self).execute_complete(context, event)
        return {
            "approved": response["chosen_options"] == [self.APPROVE],
            "who": response["responded_by_user"]["name"],
            "why": response["params_input"].get("why"),
        }


def build_approval_dag(project: Project) -> DAG:
    """Build the DAG that runs whenever a version of `project` becomes pending."""
    outlet = schedules.get_champion_asset(project.name)

    @task(task_id="find_pending")
    def find_pending_version() -> dict[str, Any]:
        from trainshed.registry import champions

        with tasks.open_task_storage() as storage:
            if pending_version := champions.get_pending_version(storage, project.name):
                return {"number": pending_version.number, "reason": pending_version.reason}
        raise AirflowSkipException("No version is pending approval.")

    @task(
        task_id="decide",
        outlets=[outlet],
        on_success_callback=build_notification_callbacks(project, "promotion"),
    )
    def apply_decision(ti: Any = None) -> int:
        from trainshed.registry import champions

        version_number, response = ti.xcom_pull("find_pending")["number"], ti.xcom_pull("ask")
        actor, reason = (
            response["who"] + names.AIRFLOW_USER_SUFFIX,
            response["why"] or "No comment.",
        )
        with tasks.open_task_storage() as storage:
            if not response["approved"]:
                champions.reject_version(
                    storage, project.name, version_number, actor=actor, reason=reason
                )
                raise AirflowSkipException(f"Version {version_number} was rejected.")
            champions.promote_version(
                storage, project.name, version_number, only_pending=True, actor=actor, reason=reason
            )
        tasks.announce_promotion(project.name, version_number, outlet)
        return version_number

    with tasks.create_dag(
        "approve",
        project,
        f"Requests approval of the pending version of {project.name}.",
        schedule=schedules.get_pending_asset(project.name),
        max_active_runs=MAX_OPEN_APPROVAL_REQUESTS,
    ) as dag:
        reason_param = Param(
            None, type=["null", "string"], title="Why", description="Stored in the project history."
        )
        approval_task = VersionApprovalOperator(
            task_id="ask", project=project.name, params={"why": reason_param}
        )
        find_pending_version() >> approval_task >> apply_decision()
    return dag
