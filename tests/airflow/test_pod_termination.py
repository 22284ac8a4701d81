"""Pod states that cannot be reproduced reliably on the test cluster."""

from datetime import UTC, datetime, timedelta

import pytest
from kubernetes.client import V1ContainerStateWaiting, V1Pod

from trainshed_airflow.operators.pod_termination import (
    PodDisruption,
    get_pod_termination,
    is_job_running,
    is_start_impossible,
)

TERMINATED_STATE = {"terminated": {"exitCode": 137}}


def make_pod(phase, state, sidecars=(), **status):
    job = {"name": "base", "image": "a", "imageID": "a", "ready": False, "restartCount": 0}
    return V1Pod.from_dict(
        {
            "metadata": {},
            "spec": {"containers": [{"name": name} for name in ("base", *sidecars)]},
            "status": {"phase": phase, "containerStatuses": [job | {"state": state}], **status},
        }
    )


def test_terminated_job_with_running_sidecar_is_not_running():
    assert is_job_running(make_pod("Running", {"running": {}}, ["proxy"]))
    assert not is_job_running(make_pod("Running", TERMINATED_STATE, ["proxy"]))
    assert is_job_running(
        make_pod("Running", TERMINATED_STATE)
    )  # the final pod status is not set yet
    assert not is_job_running(make_pod("Failed", TERMINATED_STATE))


@pytest.mark.parametrize("is_eviction_active", [True, False])
def test_cancelled_eviction_is_not_a_disruption(is_eviction_active):
    condition = {"type": "DisruptionTarget", "status": str(is_eviction_active)}
    termination = get_pod_termination(make_pod("Failed", TERMINATED_STATE, conditions=[condition]))
    assert isinstance(termination, PodDisruption) == is_eviction_active


@pytest.mark.parametrize(
    ("reason", "is_final"),
    [
        ("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.", True),
        ('Container base exceeded its local ephemeral storage limit "1Gi".', True),
        ("The node was low on resource: ephemeral-storage.", False),
    ],
)
def test_termination_message_includes_kubelet_reason(reason, is_final):
    pod = make_pod("Failed", TERMINATED_STATE, reason="Evicted", message=reason)
    termination = get_pod_termination(pod)
    assert reason in termination.message
    assert termination.final == ("`resources: disk`" in termination.message) == is_final


@pytest.mark.parametrize(("seconds_past_grace", "is_lost"), [(-10, False), (60, True)])
def test_pod_that_outlives_its_grace_period_is_disrupted(seconds_past_grace, is_lost):
    pod = make_pod("Running", {"running": {}})
    pod.metadata.deletion_timestamp = datetime.now(UTC) - timedelta(seconds=seconds_past_grace)
    assert is_job_running(pod) != is_lost
    termination = get_pod_termination(pod)
    assert isinstance(termination, PodDisruption)
    assert ("stopped responding" in termination.message) == is_lost


@pytest.mark.parametrize(
    ("containers_ready", "minutes", "is_lost"),
    [("True", 11, True), ("True", 2, False), ("False", 11, False)],
)
def test_pod_that_tolerates_a_lost_node_is_disrupted(containers_ready, minutes, is_lost):
    transition_time = datetime.now(UTC) - timedelta(minutes=minutes)
    conditions = [
        {"type": "Ready", "status": "False", "lastTransitionTime": transition_time},
        {"type": "ContainersReady", "status": containers_ready},
    ]
    pod = make_pod("Running", {"running": {}}, conditions=conditions)
    assert isinstance(get_pod_termination(pod), PodDisruption) == is_lost != is_job_running(pod)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('secret "store" not found', True),
        ("failed to sync secret cache: timed out waiting for the condition", False),
    ],
)
def test_kubelet_cache_timeout_does_not_prevent_start(message, expected):
    waiting = V1ContainerStateWaiting(reason="CreateContainerConfigError", message=message)
    assert is_start_impossible(waiting) == expected
