from functools import reduce

import pytest

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError
from trainshed.config.resources import Resources
from trainshed.config.validation import validate_config
from trainshed.project.definition import Project
from trainshed_airflow.common.job_outcome import check_shared_storage
from trainshed_airflow.dags.gpu_pool import check_gpu_pool_capacity
from trainshed_airflow.operators.evictions import EvictionCounter
from trainshed_airflow.operators.pod_spec import (
    PodSettings,
    build_pod_spec,
    check_output_is_persistent,
    find_unmounted_paths,
    resolve_step_resources,
)

SHM = "/dev/shm"
SETTINGS = PodSettings(image="cpu:1", gpu_image="gpu:1", secret="jobs")
DEFAULT_RESOURCES = Resources(cpu=2, memory="4Gi", node_selector={"pool": "training"})


def make_project(**fields):
    return validate_config(
        Project, {"name": "pets", "data": "s3://photos/pets", **fields}, "pets.yaml"
    )


@pytest.mark.parametrize("schedule", ["weekly", "61 * * * *", "0 0 30 2 *", "* * * * * *", []])
def test_invalid_schedule_is_rejected(schedule):
    with pytest.raises(InputError, match=r"pets.yaml: schedule"):
        make_project(schedule=schedule)


@pytest.mark.parametrize("memory", ["8", "512m", "8GB"])
def test_ambiguous_memory_quantity_is_rejected(memory):
    with pytest.raises(InputError, match="memory"):
        make_project(resources={"memory": memory})


def test_candidate_resources_override_project_and_defaults():
    gpu_candidate = {
        "recipe": "finetune",
        "backbone": "resnet18",
        "resources": {"gpus": 2, "cpu": 8},
    }
    pets = make_project(
        resources={"memory": "16Gi"}, candidates=[{"recipe": "scratch"}, gpu_candidate]
    )

    def get_requests(step, part=""):
        resources = resolve_step_resources(step, part, pets, DEFAULT_RESOURCES)
        return resources.gpus, resources.cpu, resources.memory, resources.node_selector

    assert get_requests("train", "finetune") == (2, 8, "16Gi", {"pool": "training"})
    assert get_requests("embed", "resnet18") == (1, 8, "16Gi", {"pool": "training"})
    assert get_requests("train", "scratch") == (0, 2, "16Gi", {"pool": "training"})
    assert get_requests("snapshot") == get_requests("judge") == (0, 2, "16Gi", {})


@pytest.mark.parametrize(("gpus", "image"), [(0, "cpu:1"), (2, "gpu:1")])
def test_only_gpu_pods_get_gpu_image_and_toleration(gpus, image):
    spec = build_pod_spec(SETTINGS, Resources(gpus=gpus), ["train", "run", "scratch"])["spec"]
    [container] = spec["containers"]
    assert container["image"] == image
    assert container["resources"]["limits"] == ({"nvidia.com/gpu": "2"} if gpus else {})
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["nvidia.com/gpu"] * bool(
        gpus
    )


@pytest.mark.parametrize(
    ("gpus", "mount_path", "added_count"), [(1, "/a", 0), (2, "/a", 1), (2, SHM, 0)]
)
def test_multi_gpu_pod_gets_shared_memory_unless_template_mounts_it(
    gpus, mount_path, added_count, tmp_path
):
    (tmp_path / "pod.yaml").write_text(
        "spec: {volumes: [{name: a, emptyDir: {}}],"
        f" containers: [{{volumeMounts: [{{name: a, mountPath: {mount_path}}}]}}]}}"
    )
    settings = SETTINGS.model_copy(update={"template": str(tmp_path / "pod.yaml")})
    spec = build_pod_spec(settings, Resources(gpus=gpus), [])["spec"]
    mount_paths = [entry["mountPath"] for entry in spec["containers"][0]["volumeMounts"]]
    assert mount_paths == [mount_path] + [SHM] * added_count
    volumes = [entry["emptyDir"] for entry in spec["volumes"]]
    assert volumes == [{}] + [{"medium": "Memory"}] * added_count


def test_trees_request_no_gpu_node():
    resources = {"gpus": 1, "cpu": 8, "node_selector": {"pool": "gpu"}}
    pets = make_project(candidates=[{"recipe": "trees"}], resources=resources)
    actual = resolve_step_resources("train", "trees", pets, DEFAULT_RESOURCES)
    assert (actual.gpus, actual.cpu, actual.node_selector) == (0, 8, {})


def test_sweep_candidates_inherit_resources():
    pets = make_project(candidates=[{"model": "a:b", "seed": [1, 2], "resources": {"gpus": 3}}])
    gpu_counts = [
        resolve_step_resources("train", name, pets, DEFAULT_RESOURCES).gpus
        for name in pets.get_candidate_names()
    ]
    assert gpu_counts == [3, 3]


def test_gpu_request_above_pool_size_is_rejected(monkeypatch):
    monkeypatch.setenv("TRAINSHED_GPU_SLOTS", "2")
    check_gpu_pool_capacity(make_project(resources={"gpus": 2}))
    with pytest.raises(InputError, match="3 GPUs in one pod, but the GPU pool has 2 slots"):
        check_gpu_pool_capacity(
            make_project(candidates=[{"recipe": "features", "resources": {"gpus": 3}}])
        )


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [
        (range(1, 100), False),
        ([0] * 9, False),
        ([0] * 10, True),
        ([0] * 9 + [1] * 10, False),
        ([5] + [3, 5] * 5, True),
    ],
)
def test_eviction_limit_is_ten_without_new_epoch(epochs, expected):
    assert (
        reduce(EvictionCounter.record_eviction, epochs, EvictionCounter()).limit_reached == expected
    )


@pytest.mark.parametrize(
    "variables", [{"TRAINSHED_STORE": "s3://models"}, {"TRAINSHED_DB": "postgresql://db/records"}]
)
@pytest.mark.parametrize(
    ("runner", "executor"), [("kubernetes", "LocalExecutor"), ("local", "CeleryExecutor")]
)
def test_multi_host_tasks_require_shared_store_and_database(
    variables, runner, executor, monkeypatch
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    check_shared_storage(Environment.from_environ(), "LocalExecutor")
    monkeypatch.setenv("TRAINSHED_RUNNER", runner)
    with pytest.raises(InputError, match="requires shared storage"):
        check_shared_storage(Environment.from_environ(), executor)


def test_pod_settings_are_read_from_environment(monkeypatch):
    monkeypatch.setenv("TRAINSHED_POD_SECRET", "jobs")
    with pytest.raises(InputError, match=r"TRAINSHED_POD_.*image"):
        PodSettings.from_environment()
    monkeypatch.setenv("TRAINSHED_POD_IMAGE", "cpu:1")
    monkeypatch.setenv("TRAINSHED_POD_RESOURCES", '{"memory": "2Gi"}')
    assert PodSettings.from_environment().resources == Resources(memory="2Gi")


def test_pod_output_must_be_on_s3_or_persistent_volume(tmp_path):
    (tmp_path / "pod.yaml").write_text("""
spec:
  volumes: [{name: kept, persistentVolumeClaim: {claimName: kept}}, {name: lost, emptyDir: {}}]
  containers:
    - volumeMounts: [{name: kept, mountPath: /kept}, {name: lost, mountPath: /lost}]
""")
    settings_with_volumes = SETTINGS.model_copy(update={"template": str(tmp_path / "pod.yaml")})
    assert find_unmounted_paths(
        ["s3://a", "keras:mnist", "/lost/a", "/kept2"], settings_with_volumes
    ) == ["/kept2"]
    check_output_is_persistent("s3://photos/labels.csv", SETTINGS)
    check_output_is_persistent("/kept/labels.csv", settings_with_volumes)
    for output, settings in [
        ("/kept/labels.csv", SETTINGS),
        ("/lost/labels.csv", settings_with_volumes),
    ]:
        with pytest.raises(InputError, match="not on persistent storage"):
            check_output_is_persistent(output, settings)
