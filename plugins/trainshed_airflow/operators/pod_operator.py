"""Create, monitor and delete job pods."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from math import inf
from typing import Any, NoReturn, Self

import tenacity
from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from airflow.providers.cncf.kubernetes.utils.pod_manager import (
    PodManager,
    detect_pod_terminate_early_issues,
)
from airflow.sdk import Context
from airflow.sdk.exceptions import TaskDeferred
from kubernetes.client import ApiException, V1ObjectMeta, V1Pod

from trainshed.common.errors import InputError
from trainshed_airflow.common.job_outcome import JOB_CANCELLED, JobTermination
from trainshed_airflow.operators.api_errors import API_ERRORS, get_quota_message, is_outage
from trainshed_airflow.operators.certificates import explain_strict_verification_error
from trainshed_airflow.operators.pod_spec import CONTAINER_NAME, PodSettings
from trainshed_airflow.operators.pod_termination import (
    get_container_state,
    get_pod_termination,
    is_job_running,
    is_node_lost,
    is_start_impossible,
)
from trainshed_airflow.operators.pod_trigger import PodTrigger

RUN_LABEL = "trainshed/run"
POLL_INTERVAL_SECONDS = 0.25
RUNNING_POLL_INTERVAL_SECONDS = 5
DEFERRAL_DELAY_SECONDS = 10  # long enough to detect most startup failures
REDEFERRAL_DELAY_SECONDS = 30  # limits the rate of deferrals if the trigger keeps failing
DEFERRED_LOG_INTERVAL_SECONDS = 10
LOG_DRAIN_TIMEOUT_SECONDS = 30
LOG_RETRY_INTERVAL_SECONDS = 2
REQUEST_TIMEOUT_SECONDS = 30
API_OUTAGE_TIMEOUT_SECONDS = 600
MAX_RETRY_INTERVAL_SECONDS = 20


class PodOperator(KubernetesPodOperator):
    """KubernetesPodOperator that reports how its pod terminated.

    The base class builds, adopts and stops the pod.
    """

    pod: Any
    was_stopped = False

    @classmethod
    def from_spec(
        cls, spec: dict[str, Any], settings: PodSettings, run_id: str, **options: Any
    ) -> Self:
        return cls(
            full_pod_spec=PodGenerator.deserialize_model_dict(spec),
            namespace=settings.namespace,
            labels={RUN_LABEL: run_id},
            logging_interval=DEFERRED_LOG_INTERVAL_SECONDS,
            startup_timeout_seconds=round(settings.pending_minutes * 60),  # includes scheduling
            **options,
        )

    def run_pod(self, context: Context) -> JobTermination:
        """Create a pod, or adopt that of an earlier try, and monitor it."""
        try:
            pod = self._create_pod(context)
        except API_ERRORS as error:
            if self.was_stopped:
                return JOB_CANCELLED
            if explanation := explain_strict_verification_error(error):
                raise InputError(explanation) from None
            if quota_message := get_quota_message(error):
                return JobTermination(
                    f"The pod could not be created: {quota_message}. Raise the ResourceQuota or "
                    "TRAINSHED_POD_PENDING_MINUTES, or reduce `resources`.",
                    final=True,
                )
            raise
        self.attach_pod(pod.metadata.name)
        return self._watch_pod(context, self._is_starting, DEFERRAL_DELAY_SECONDS)

    def resume_pod(self, context: Context, last_log_time: Any) -> JobTermination:
        """Monitor the attached pod after a trigger event; defer again if it is still active."""
        return self._watch_pod(context, self._is_active, REDEFERRAL_DELAY_SECONDS, last_log_time)

    def attach_pod(self, name: str) -> None:
        """Reference the pod by name only: a stale status can make the provider skip a deferral."""
        self.pod = V1Pod(metadata=V1ObjectMeta(name=name, namespace=self.namespace))

    def defer(self, *, trigger: Any, **options: Any) -> NoReturn:
        super().defer(trigger=PodTrigger(**trigger.serialize()[1]), **options)

    def on_kill(self) -> None:
        self.was_stopped = True
        super().on_kill()

    def remove_pod(self) -> None:
        def mark_and_delete_pod() -> None:
            with suppress(ApiException):  # the label stops a retry from adopting a terminating pod
                self.patch_already_checked(self.pod)
            self.pod_manager.delete_pod(self.pod)

        self._retry(mark_and_delete_pod, is_outage, API_OUTAGE_TIMEOUT_SECONDS)

    def _create_pod(self, context: Context) -> Any:
        """Create or adopt the pod. A full ResourceQuota is awaited as long as a free node."""
        request = self.build_pod_request_obj(context)
        return self._retry(
            lambda: self._retry(
                lambda: self.get_or_create_pod(request, context),
                is_outage,
                API_OUTAGE_TIMEOUT_SECONDS,
            ),
            lambda error: get_quota_message(error) is not None,
            self.schedule_timeout_seconds,
        )

    def _watch_pod(
        self,
        context: Context,
        delays_deferral: Callable[[Any], bool],
        deferral_delay_seconds: float,
        last_log_time: Any = None,
    ) -> JobTermination:
        """Defer, or stream the pod's log until it terminates and then delete the pod."""
        try:
            if self.deferrable:
                pod = self._poll_pod(delays_deferral, deferral_delay_seconds)
                if pod and self._is_active(pod) and not self.was_stopped:
                    self.invoke_defer_method(last_log_time, context)
            pod = self._poll_pod(self._is_starting)
            # A pod that the kubelet rejected has no log.
            if pod and pod.status.phase != "Pending" and get_container_state(pod):
                pod = self._follow_log(pod, last_log_time)
        except TaskDeferred:
            raise
        except API_ERRORS:  # without the API server, the pod cannot be deleted
            raise
        except BaseException:
            self.remove_pod()
            raise
        self.remove_pod()
        return JOB_CANCELLED if self.was_stopped else get_pod_termination(pod)

    def _is_starting(self, pod: Any) -> bool:
        """Return whether the pod is pending within its timeout, and can still start."""
        waiting = getattr(get_container_state(pod), "waiting", None)
        age_seconds = (datetime.now(UTC) - pod.metadata.creation_timestamp).total_seconds()
        return (
            pod.status.phase == "Pending"
            and age_seconds <= self.schedule_timeout_seconds
            and not detect_pod_terminate_early_issues(pod)
            and not (waiting and is_start_impossible(waiting))
            and not is_node_lost(pod)
        )

    def _is_active(self, pod: Any) -> bool:
        return self._is_starting(pod) or is_job_running(pod)

    def _poll_pod(self, should_wait: Callable[[Any], bool], timeout_seconds: float = inf) -> Any:
        """Return the pod, or None if it was deleted, once `should_wait(pod)` is false."""
        logged_messages, deadline = set(), time.monotonic() + timeout_seconds
        while (pod := self._read_pod()) and should_wait(pod) and time.monotonic() < deadline:
            for condition in pod.status.conditions or ():
                if condition.reason == "Unschedulable" and condition.message not in logged_messages:
                    self.log.info("Waiting for a node: %s", condition.message)
                    logged_messages.add(condition.message)
            time.sleep(POLL_INTERVAL_SECONDS)
        return pod

    def _follow_log(self, pod: Any, since_time: Any) -> Any:
        """Log the job's output until it terminates, and return the pod's last state.

        The stream has its own thread, because it never ends if the pod's node is lost.
        """
        stop_event = threading.Event()
        thread = threading.Thread(
            target=self._stream_log, args=(pod, since_time, stop_event), daemon=True
        )
        thread.start()
        try:
            while (pod := self._read_pod()) and is_job_running(pod):
                thread.join(RUNNING_POLL_INTERVAL_SECONDS)
                time.sleep(POLL_INTERVAL_SECONDS)
        finally:
            stop_event.set()
        if pod and not is_node_lost(pod):
            thread.join(LOG_DRAIN_TIMEOUT_SECONDS)
        return pod

    def _stream_log(self, pod: Any, since_time: Any, stop_event: threading.Event) -> None:
        log_key = (pod.metadata.namespace, pod.metadata.name, CONTAINER_NAME)
        while True:
            with suppress(*API_ERRORS):  # the pod's status, not its log, decides the outcome
                self.pod_manager.fetch_container_logs(
                    pod,
                    CONTAINER_NAME,
                    follow=True,
                    since_time=self.pod_manager.container_log_times.get(log_key, since_time),
                    container_name_log_prefix_enabled=False,
                )
                return
            if stop_event.wait(LOG_RETRY_INTERVAL_SECONDS):
                return

    def _read_pod(self) -> Any:
        """Return the pod, or None if it was deleted."""
        metadata = self.pod.metadata

        def read_pod() -> Any:
            try:
                return self.client.read_namespaced_pod(
                    metadata.name, metadata.namespace, _request_timeout=REQUEST_TIMEOUT_SECONDS
                )
            except ApiException as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return None
                raise

        # Retry any API error: a starting API server answers 403 until it has loaded its roles.
        return self._retry(
            read_pod, lambda error: isinstance(error, API_ERRORS), API_OUTAGE_TIMEOUT_SECONDS
        )

    def _retry(
        self,
        request: Callable[[], Any],
        is_retryable: Callable[[BaseException], bool],
        timeout_seconds: float,
    ) -> Any:
        def log_error(state: Any) -> None:
            error = state.outcome.exception()
            self.log.warning("Waiting for Kubernetes: %s", get_quota_message(error) or error)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: is_retryable(error) and not self.was_stopped
            ),
            stop=tenacity.stop_after_delay(timeout_seconds),
            wait=tenacity.wait_exponential(max=MAX_RETRY_INTERVAL_SECONDS),
            before_sleep=log_error,
            reraise=True,
        )(request)


def delete_run_pods(run_id: str) -> None:
    """Delete the run's pods that no task was monitoring, such as just after a deferral."""
    core_api, namespace = KubernetesHook().core_v1_client, PodSettings.from_environment().namespace
    for pod in core_api.list_namespaced_pod(
        namespace, label_selector=f"{RUN_LABEL}={run_id}"
    ).items:
        PodManager(core_api).delete_pod(pod)
