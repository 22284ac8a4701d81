"""Operator that runs a job in a Kubernetes pod and replaces the pod after a disruption."""

import time
from dataclasses import asdict
from datetime import timedelta
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Context

from trainshed.common.errors import InputError
from trainshed.pipeline.graph import STEPS
from trainshed_airflow.common.job_outcome import JobTermination
from trainshed_airflow.common.tasks import get_planned_run_id, open_task_storage
from trainshed_airflow.operators.evictions import EvictionCounter
from trainshed_airflow.operators.job import Job
from trainshed_airflow.operators.pod_spec import (
    PodSettings,
    build_pod_spec,
    find_unmounted_paths,
    resolve_step_resources,
)
from trainshed_airflow.operators.pod_termination import PodDisruption

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext
    from trainshed_airflow.operators.pod_operator import PodOperator


class PodJob(Job):
    """Run a job in a pod.

    The pod operator is created at execution time: importing Kubernetes doubles DAG parse time.
    """

    RETRY_ARGUMENTS: ClassVar[dict[str, Any]] = {"retries": 2, "retry_delay": timedelta(seconds=30)}
    operator: "PodOperator | None" = None
    evictions = EvictionCounter()

    def launch(self, storage: "StorageContext", run_id: str, context: Context) -> JobTermination:
        operator = self._create_pod_operator(storage, run_id)
        while True:
            operator.trigger_kwargs = self._get_trigger_state()
            termination = operator.run_pod(context)
            if STEPS[self.step].reads_source and termination.exit_status == InputError.exit_status:
                self._raise_if_data_unmounted(storage, run_id)
            if not self._should_replace_pod(storage, run_id, termination):
                return termination

    def trigger_reentry(self, context: Context, event: dict[str, Any]) -> None:
        """Resume a deferred task. KubernetesPodOperator defers to this method name."""
        run_id = get_planned_run_id()
        with open_task_storage() as storage:
            self.run_attempt(
                storage, run_id, lambda: self._resume_deferred_pod(storage, run_id, context, event)
            )

    def on_kill(self) -> None:
        if self.operator is None or self.operator.pod is None:
            raise SystemExit("The task was stopped before its pod began.")
        self.operator.on_kill()

    def _resume_deferred_pod(
        self, storage: "StorageContext", run_id: str, context: Context, event: dict[str, Any]
    ) -> JobTermination:
        """Resume monitoring. The pod status decides the outcome unless the task timed out."""
        operator = self._create_pod_operator(storage, run_id)
        operator.attach_pod(event["name"])
        if event["status"] == "timeout" and event.get("_execution_deadline", inf) <= time.time():
            operator.remove_pod()
            return JobTermination(
                f"The task exceeded its `execution_timeout` of {self.execution_timeout}."
            )
        self.evictions = EvictionCounter(**event.get("evictions", {}))
        operator.trigger_kwargs = self._get_trigger_state()
        termination = operator.resume_pod(context, event.get("last_log_time"))
        if self._should_replace_pod(storage, run_id, termination):
            return self.launch(storage, run_id, context)
        return termination

    def _get_trigger_state(self) -> dict[str, Any]:
        """Return the state that the trigger event carries across a deferral."""
        return {"evictions": asdict(self.evictions)}

    def _create_pod_operator(self, storage: "StorageContext", run_id: str) -> "PodOperator":
        from trainshed.pipeline.step_state import get_run_project, get_step_state
        from trainshed_airflow.operators.pod_operator import PodOperator

        settings = PodSettings.from_environment()
        project = get_run_project(storage, run_id) if STEPS[self.step].pipeline == "train" else None
        resources = resolve_step_resources(self.step, self.part, project, settings.resources)
        snapshot_result = get_step_state(storage, run_id, "snapshot").result or {}
        self.operator = PodOperator.from_spec(
            build_pod_spec(
                settings, resources, self.get_job_arguments(run_id), snapshot_result.get("bytes")
            ),
            settings,
            run_id,
            task_id=self.task_id,
            name=f"trainshed-{self.step}",
            execution_timeout=self.execution_timeout,
            deferrable=resources.gpus > 0,  # GPU pods can be pending or running for hours
        )
        return self.operator

    def _raise_if_data_unmounted(self, storage: "StorageContext", run_id: str) -> None:
        """Add the remedy to a missing-path error if the path is not mounted in the pod."""
        from trainshed.pipeline import step_state
        from trainshed.pipeline.evaluations.requests import get_source_settings
        from trainshed.results.run_request import get_run_row

        error = step_state.get_step_state(storage, run_id, self.step).error or ""
        locations = get_source_settings(get_run_row(storage, run_id).request).locations
        if "does not exist" in error and find_unmounted_paths(
            locations, PodSettings.from_environment()
        ):
            raise InputError(
                f"{error} Pods cannot access local paths: upload the data to s3://, or "
                "mount it in TRAINSHED_POD_TEMPLATE."
            )

    def _should_replace_pod(
        self, storage: "StorageContext", run_id: str, termination: JobTermination
    ) -> bool:
        """Count a disruption and return whether to start a replacement pod.

        The new pod resumes from the last checkpoint, so an eviction does not use a task retry.
        """
        from trainshed.database.tables import epochs
        from trainshed.pipeline.step_state import is_retry_needed

        if not isinstance(termination, PodDisruption):
            return False
        self.log.warning("%s", termination.message)
        query = epochs.select().where(epochs.c.run == run_id, epochs.c.candidate == self.part)
        last_epoch = storage.database.fetch_first(query.order_by(epochs.c.epoch.desc()).limit(1))
        self.evictions = self.evictions.record_eviction(last_epoch.epoch if last_epoch else 0)
        return not self.evictions.limit_reached and is_retry_needed(
            storage, run_id, self.step, self.part
        )
