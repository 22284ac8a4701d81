"""The pod operator and its trigger against a real API server, without a scheduler."""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.cluster.api_proxy import ApiProxy
from tests.cluster.installation import IMAGE
from tests.cluster.pods import PodRecorder
from tests.support.servers import wait_until
from trainshed.config.resources import Resources
from trainshed_airflow.operators.pod_spec import PodSettings, build_pod_spec
from trainshed_airflow.operators.pod_termination import PodDisruption

pytestmark = pytest.mark.cluster

RESULT_TIMEOUT_SECONDS = 300


@pytest.fixture
def pods(core_api):
    pods = PodRecorder(core_api)
    secret = {"metadata": {"name": "jobs"}, "stringData": {"TRAINSHED_DB": "unused"}}
    core_api.create_namespaced_secret(pods.namespace, secret)
    wait_until(
        lambda: core_api.list_namespaced_service_account(pods.namespace).items, "the account"
    )
    yield pods
    pods.close()


@pytest.fixture
def proxy(core_api, tmp_path, monkeypatch):
    with ApiProxy(Path(os.environ["KUBECONFIG"])) as proxy:
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(proxy.kubeconfig))
        extra = {"kube_config_path": str(tmp_path / "kubeconfig")}
        connection = json.dumps({"conn_type": "kubernetes", "extra": extra})
        monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", connection)
        monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
        monkeypatch.delenv("KUBECONFIG")
        yield proxy


@pytest.fixture
def create_operator(pods, proxy):
    # Importing Airflow reconfigures logging, so do it only if these tests are selected.
    from trainshed_airflow.operators.pod_operator import PodOperator

    def create_operator(script, pending_minutes=5, node_name=None, **options):
        settings = PodSettings(
            image=IMAGE, secret="jobs", namespace=pods.namespace, pending_minutes=pending_minutes
        )
        manifest = build_pod_spec(settings, Resources(), [script])
        manifest["spec"]["containers"][0]["command"] = ["bash", "-c"]
        manifest["spec"] |= {"nodeName": node_name, "terminationGracePeriodSeconds": 1}
        return PodOperator.from_spec(
            manifest, settings, "run", task_id="job", name="job", **options
        )

    return create_operator


@pytest.fixture
def start_operator():
    """Run operators in threads, and return futures of their terminations."""
    executor = ThreadPoolExecutor()
    yield lambda operator: executor.submit(operator.run_pod, {})
    executor.shutdown(wait=False)


@pytest.fixture
def lost_node(core_api):
    """Register a node without a kubelet."""
    node = {"metadata": {"name": "lost"}, "spec": {"unschedulable": True}}
    core_api.create_node(node)
    yield "lost"
    core_api.delete_node("lost")


def wait_for_running_pod(pods):
    return wait_until(
        lambda: [pod for pod in pods.list_pods() if pod.status.phase == "Running"], "the pod"
    )[0]


def test_pod_survives_api_server_outage(create_operator, start_operator, pods, proxy):
    operator, log_lines = create_operator("echo before; sleep 10; echo after; exit 7"), []
    operator.pod_manager._log_message = lambda message, *_: log_lines.append(message.strip())
    result = start_operator(operator)
    wait_for_running_pod(pods)

    proxy.is_down = True
    time.sleep(25)  # the provider's own retries end after 15 s
    assert not result.done()
    proxy.is_down = False

    assert result.result(RESULT_TIMEOUT_SECONDS).exit_status == 7
    assert len(pods.observed_pods) == 1 and log_lines[-1] == "after"


def test_full_quota_is_awaited_until_the_pending_timeout(
    create_operator, start_operator, pods, core_api
):
    quota = {"metadata": {"name": "full"}, "spec": {"hard": {"pods": "0"}}}
    core_api.create_namespaced_resource_quota(pods.namespace, quota)
    wait_until(
        lambda: core_api.read_namespaced_resource_quota("full", pods.namespace).status.used,
        "the quota's status",
    )
    result = start_operator(create_operator("exit 7"))

    termination = create_operator("exit 0", pending_minutes=0.05).run_pod({})
    assert termination.final and "exceeded quota: full" in termination.message
    assert not result.done()
    core_api.delete_namespaced_resource_quota("full", pods.namespace)

    assert result.result(RESULT_TIMEOUT_SECONDS).exit_status == 7


def test_pod_on_lost_node_is_a_disruption_for_task_and_trigger(
    create_operator, start_operator, pods, core_api, lost_node, monkeypatch
):
    from airflow.sdk.exceptions import TaskDeferred

    from trainshed_airflow.operators import pod_operator

    result = start_operator(create_operator("unused", node_name=lost_node))
    name = wait_until(pods.list_pods, "the pod")[0].metadata.name
    container = {"name": "base", "image": IMAGE, "imageID": "", "ready": True, "restartCount": 0}
    status = {"phase": "Running", "containerStatuses": [container | {"state": {"running": {}}}]}
    core_api.patch_namespaced_pod_status(name, pods.namespace, {"status": status})

    # After a trigger's error, a task whose pod is still active defers again.
    monkeypatch.setattr(pod_operator, "REDEFERRAL_DELAY_SECONDS", 0)
    deferrable_operator = create_operator("unused", deferrable=True)
    deferrable_operator.attach_pod(name)
    with pytest.raises(TaskDeferred) as deferral:
        deferrable_operator.resume_pod({}, None)
    trigger = deferral.value.trigger
    trigger.get_logs = False  # its failure would also end the wait

    async def wait_for_event():
        try:
            return await asyncio.wait_for(anext(trigger.run()), RESULT_TIMEOUT_SECONDS)
        finally:
            await trigger.cleanup()

    core_api.delete_namespaced_pod(name, pods.namespace)  # as the node controller does

    assert asyncio.run(wait_for_event()).payload["status"] == "failed"
    expected = PodDisruption(f"The pod's node {lost_node} stopped responding.")
    assert result.result(RESULT_TIMEOUT_SECONDS) == expected
    assert deferrable_operator.resume_pod({}, None) == expected
    assert pods.list_pods()[0].status.phase == "Running"
