import pytest
import yaml

from trainshed.common.errors import InputError
from trainshed.config.resources import Resources
from trainshed_airflow.operators.pod_spec import PodSettings, build_pod_spec

DISK = "ephemeral-storage"
TEMPLATE = """
metadata: {labels: {team: vision}}
spec:
  securityContext: {fsGroup: 7, supplementalGroups: [8], runAsUser: 1000}
  tolerations: [{key: spot, operator: Exists}]
  nodeSelector: {zone: a, pool: any}
  priorityClassName: low
  containers:
    - name: job
      command: [sleep]
      env: [{name: HTTP_PROXY, value: proxy}]
      securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 2Gi}}
    - {name: sidecar, image: proxy}
"""


@pytest.fixture
def build_pod(tmp_path):
    def build_pod(template, snapshot_bytes=None, **resources):
        (tmp_path / "pod.yaml").write_text(template)
        settings = PodSettings(
            image="cpu:1",
            gpu_image="gpu:1",
            gpu_runtime_class="nvidia",
            secret="jobs",
            template=str(tmp_path / "pod.yaml"),
        )
        return build_pod_spec(settings, Resources(**resources), ["train"], snapshot_bytes)

    return build_pod


def test_template_fields_are_merged_with_job_fields(build_pod):
    pod = build_pod(TEMPLATE, gpus=1, memory="8Gi", node_selector={"pool": "a100"})
    spec = pod["spec"]
    job, sidecar = spec["containers"]
    assert pod["metadata"]["labels"].keys() == {"team", "app.kubernetes.io/name"}
    assert spec["securityContext"] == {
        "fsGroup": 7,
        "supplementalGroups": [8],
        "runAsUser": 1000,
        "runAsGroup": 50000,
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["spot", "nvidia.com/gpu"]
    assert spec["nodeSelector"] == {"zone": "a", "pool": "a100"}
    assert spec["priorityClassName"] == "low"
    assert (job["name"], job["command"][0], job["env"][0]["name"]) == (
        "base",
        "python",
        "HTTP_PROXY",
    )
    assert job["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    limits = {"memory": "8Gi", "nvidia.com/gpu": "1"}
    assert job["resources"] == {"requests": {"cpu": 1, **limits}, "limits": limits}
    assert sidecar == {"name": "sidecar", "image": "proxy"}


@pytest.mark.parametrize(("gpus", "expected"), [(0, None), (1, "nvidia")])
def test_only_gpu_pods_get_runtime_class(build_pod, gpus, expected):
    assert build_pod("spec:", gpus=gpus)["spec"].get("runtimeClassName") == expected


@pytest.mark.parametrize(
    ("template_resources", "disk", "expected"),
    [
        ({}, None, ("4096Mi", None)),
        ({}, "9Gi", ("9Gi", "9Gi")),
        ({"requests": {DISK: "0"}}, None, ("0", None)),
        ({"limits": {DISK: "2Gi"}}, None, (None, "2Gi")),
        ({"limits": {DISK: "2Gi"}}, "9Gi", ("9Gi", "9Gi")),
    ],
)
def test_disk_request_defaults_to_snapshot_size(build_pod, template_resources, disk, expected):
    template = yaml.safe_dump({"spec": {"containers": [{"resources": template_resources}]}})
    resources = build_pod(template, 3 * 2**30, disk=disk)["spec"]["containers"][0]["resources"]
    assert (resources["requests"].get(DISK), resources["limits"].get(DISK)) == expected


@pytest.mark.parametrize("template", ["", "[a]", "spec: [a]", "spec: {containers: [a]}", "spec: {"])
def test_invalid_template_is_rejected(build_pod, template):
    with pytest.raises(InputError, match="TRAINSHED_POD_TEMPLATE"):
        build_pod(template)
