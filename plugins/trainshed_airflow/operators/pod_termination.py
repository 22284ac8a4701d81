"""Derive the reason why a pod terminated or failed to start from its status."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from trainshed_airflow.common.job_outcome import JobTermination
from trainshed_airflow.operators.pod_spec import CONTAINER_NAME

# A container in the waiting state for one of these reasons never starts.
FATAL_WAITING_REASONS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
DELETION_TIMEOUT = timedelta(seconds=15)  # counted from the end of the grace period
NOT_READY_TIMEOUT = timedelta(minutes=10)  # by default Kubernetes evicts the pod after 5 minutes


@dataclass(frozen=True)
class PodDisruption(JobTermination):
    """Termination by the cluster (eviction, deletion or node loss) rather than by a job failure."""


def get_pod_termination(pod: Any) -> JobTermination:
    """Classify the last observed state of `pod`, a V1Pod or None if it no longer exists."""
    if pod is None:
        return PodDisruption("The pod was deleted.")
    status = pod.status
    conditions = {condition.type: condition for condition in status.conditions or ()}
    container = next(entry for entry in pod.spec.containers if entry.name == CONTAINER_NAME)
    state = get_container_state(pod)
    terminated = state and state.terminated
    if terminated and terminated.reason == "OOMKilled":
        limit = (container.resources.limits or {}).get("memory")
        detail = f"at its limit of {limit}. Raise" if limit else "on its node. Set"
        return JobTermination(
            f"The job ran out of memory {detail} `resources: memory`.", final=True
        )
    if status.reason == "DeadlineExceeded":
        hours = pod.spec.active_deadline_seconds / 3600
        remedy = "Raise TRAINSHED_POD_DEADLINE_HOURS."
        return JobTermination(
            f"The pod exceeded its deadline of {hours:.3g} hours. {remedy}", final=True
        )
    if status.reason == "Evicted" and re.search("ephemeral.* limit", status.message or ""):
        return JobTermination(f"{status.message.strip()} Raise `resources: disk`.", final=True)
    if is_node_lost(pod):
        return PodDisruption(f"The pod's node {pod.spec.node_name} stopped responding.")
    # After a cancelled eviction the condition remains, with status "False".
    if (disruption := conditions.get("DisruptionTarget")) and disruption.status == "True":
        return PodDisruption(f"The pod was evicted: {disruption.message}")
    if pod.metadata.deletion_timestamp:
        return PodDisruption("The pod was deleted.")
    if terminated:
        message = f"The pod exited with status {terminated.exit_code} without recording a result."
        return JobTermination(f"{message} {status.message or ''}".strip(), terminated.exit_code)
    if state and state.waiting:
        reason = f"{state.waiting.reason}: {state.waiting.message or 'no details'}"
        message = f"The pod with image {container.image} could not start. {reason}"
        return JobTermination(message, final=is_start_impossible(state.waiting))
    if (scheduled := conditions.get("PodScheduled")) and scheduled.status != "True":
        return JobTermination(
            f"The pod could not be scheduled: {scheduled.message} "
            "Change `resources`, or raise TRAINSHED_POD_PENDING_MINUTES.",
            final=True,
        )
    return JobTermination(
        f"The pod was abandoned in phase {status.phase}. {status.message or ''}".strip()
    )


def is_start_impossible(waiting: Any) -> bool:
    """Return whether a container in the state `waiting` will never start.

    A busy kubelet reports a timeout of its Secret or ConfigMap cache as a configuration error, and
    then retries.
    """
    return waiting.reason in FATAL_WAITING_REASONS and "failed to sync" not in (
        waiting.message or ""
    )


def is_job_running(pod: Any) -> bool:
    """Return whether the job is running.

    The pod phase decides, unless the job container has terminated and a sidecar keeps the pod in
    phase Running.
    """
    terminated = getattr(get_container_state(pod), "terminated", None)
    return (
        pod.status.phase == "Running"
        and not (terminated and len(pod.spec.containers) > 1)
        and not is_node_lost(pod)
    )


def is_node_lost(pod: Any) -> bool:
    """Return whether the pod's kubelet has stopped updating it, so that its phase is stale.

    The node controller sets `Ready`, but not `ContainersReady`, to False. Later it deletes the pod
    unless that tolerates the node's taint, but only the kubelet can complete a deletion.
    """
    if pod.status.phase not in ("Pending", "Running"):
        return False
    now, deletion_time = datetime.now(UTC), pod.metadata.deletion_timestamp
    if deletion_time:
        return now > deletion_time + DELETION_TIMEOUT
    conditions = {condition.type: condition for condition in pod.status.conditions or ()}
    ready, containers_ready = conditions.get("Ready"), conditions.get("ContainersReady")
    return bool(
        ready
        and containers_ready
        and (ready.status, containers_ready.status) == ("False", "True")
        and not pod.spec.readiness_gates
        and now > ready.last_transition_time + NOT_READY_TIMEOUT
    )


def get_container_state(pod: Any) -> Any:
    statuses = pod.status.container_statuses or ()
    return next((status.state for status in statuses if status.name == CONTAINER_NAME), None)
