"""Build a job's pod spec from the `TRAINSHED_*` variables and the project's `resources`."""

import math
import os
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any, Self

from pydantic import Field, Json, PositiveFloat, field_validator

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError
from trainshed.config.base import ConfigSection
from trainshed.config.resources import Resources
from trainshed.config.validation import validate_config
from trainshed.datasets.io.locations import is_within_root
from trainshed.pipeline.graph import STEPS
from trainshed.project.definition import Project
from trainshed_airflow.common.candidate_parts import get_candidate_parts
from trainshed_airflow.operators.pod_template import merge_manifests, read_pod_template

CONTAINER_NAME = "base"  # the container that KubernetesPodOperator monitors
GPU_RESOURCE = "nvidia.com/gpu"
DISK_RESOURCE = "ephemeral-storage"
WORKING_DISK_MIB = 1024  # for weights, checkpoints and models
POD_USER_ID = 50000  # as in the Dockerfile
TERMINATION_GRACE_SECONDS = 20
SHARED_MEMORY_PATH = "/dev/shm"


def _get_current_namespace() -> str:
    file = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
    return file.read_text() if file.exists() else "default"


class PodSettings(ConfigSection):
    """Pod settings from environment variables: `image` is TRAINSHED_POD_IMAGE, and so on."""

    image: str
    secret: str
    """Name of the Secret with the pod's environment: TRAINSHED_DB and any AWS_* variables."""
    gpu_image: str | None = None
    gpu_runtime_class: str | None = None
    """`runtimeClassName` of pods with GPUs, such as `nvidia` on k3s."""
    namespace: str = Field(default_factory=_get_current_namespace)
    template: str | None = None
    """Path of a pod YAML file for other settings: service account, volumes, image pull secrets."""
    resources: Json[Resources] = Resources()
    deadline_hours: PositiveFloat = 24
    pending_minutes: PositiveFloat = 30

    @field_validator("resources")
    @classmethod
    def _reject_default_gpus(cls, resources: Resources) -> Resources:
        if resources.gpus:
            raise ValueError("`gpus` changes how a model is trained, so set it in project files")
        return resources

    @classmethod
    def from_environment(cls) -> Self:
        values = {key: os.getenv(f"TRAINSHED_POD_{key.upper()}") for key in cls.model_fields}
        non_empty_values = {key: value for key, value in values.items() if value}
        return validate_config(cls, non_empty_values, "The variables TRAINSHED_POD_*")


def check_output_is_persistent(output: str, settings: PodSettings) -> None:
    """Raise `InputError` unless `output` is on S3 or on a volume that outlives the pod."""
    mount_paths = [
        path for path, volume in _get_mounted_volumes(settings).items() if "emptyDir" not in volume
    ]
    if not output.startswith("s3://") and not any(
        is_within_root(output, path) for path in mount_paths
    ):
        raise InputError(
            f"Output {output} is not on persistent storage and would be deleted with the pod. "
            "Write to s3://, or mount a volume there in TRAINSHED_POD_TEMPLATE."
        )


def find_unmounted_paths(locations: Iterable[str], settings: PodSettings) -> list[str]:
    """Return the local paths among `locations` that are outside the pod's volume mounts."""
    mount_paths = _get_mounted_volumes(settings)
    paths = [location for location in locations if location.startswith("/")]
    return [
        path
        for path in paths
        if not any(is_within_root(path, mount_path) for mount_path in mount_paths)
    ]


def _get_mounted_volumes(settings: PodSettings) -> dict[str, dict[str, Any]]:
    """Return the pod template's volumes by mount path in the job container."""
    spec = read_pod_template(settings.template)["spec"]
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    mounts = spec["containers"][0].get("volumeMounts", ())
    return {
        mount["mountPath"]: volumes[mount["name"]] for mount in mounts if mount["name"] in volumes
    }


def resolve_step_resources(
    step: str, part: str, project: Project | None, defaults: Resources
) -> Resources:
    """Merge resources in order of precedence: candidate, project, `defaults`.

    Only GPU steps get GPUs, node selectors and tolerations.
    """
    project_resources = project.resources.merge_with_defaults(defaults) if project else defaults
    if project is None or not STEPS[step].uses_gpu:
        return project_resources.exclude_gpu_keys()
    candidates = [
        candidate
        for candidate, parts in get_candidate_parts(project, STEPS[step].fan_outs)
        if part in parts
    ]
    requests = [
        project.get_resources(candidate).merge_with_defaults(defaults) for candidate in candidates
    ]
    largest = max(requests, key=lambda request: request.gpus, default=project_resources)
    return largest.model_copy(update={"gpus": STEPS[step].limit_gpu_count(largest.gpus)})


def build_pod_spec(
    settings: PodSettings,
    resources: Resources,
    arguments: list[str],
    snapshot_bytes: int | None = None,
) -> dict[str, Any]:
    """Merge the defaults, the pod template and the job's own fields, in increasing precedence.

    `snapshot_bytes` is the size of the data that the job downloads to its local disk.
    """
    template = read_pod_template(settings.template)
    template_limits = template["spec"]["containers"][0].get("resources", {}).get("limits", {})
    # Kubernetes rejects a request above the limit, and defaults a missing one to the limit.
    defaults = _build_default_fields(None if DISK_RESOURCE in template_limits else snapshot_bytes)
    job_fields = _build_job_fields(settings, resources, arguments)
    return reduce(merge_manifests, (defaults, template, job_fields))


def _build_default_fields(snapshot_bytes: int | None) -> dict[str, Any]:
    """Build the fields that a template can override. They meet the `restricted` security level."""
    container: dict[str, Any] = {
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    }
    if snapshot_bytes is not None:
        disk_mib = math.ceil(snapshot_bytes / 2**20) + WORKING_DISK_MIB
        container["resources"] = {"requests": {DISK_RESOURCE: f"{disk_mib}Mi"}}
    return {
        "spec": {
            "containers": [container],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": TERMINATION_GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": POD_USER_ID,
                "runAsGroup": POD_USER_ID,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
    }


def _build_job_fields(
    settings: PodSettings, resources: Resources, arguments: list[str]
) -> dict[str, Any]:
    """Build the fields that `settings` and `resources` determine. They embed no credential."""
    if resources.gpus and not settings.gpu_image:
        raise InputError("resources: gpus needs a GPU image. Set TRAINSHED_POD_GPU_IMAGE.")
    quantities = {
        "cpu": resources.cpu,
        "memory": resources.memory,
        DISK_RESOURCE: resources.disk,
        GPU_RESOURCE: resources.gpus,
    }
    limits = {name: str(quantity) for name, quantity in quantities.items() if quantity}
    tolerations = [toleration.model_dump(exclude_none=True) for toleration in resources.tolerations]
    if resources.gpus:
        tolerations.append({"key": GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"})
    database_url_source = {"secretKeyRef": {"name": settings.secret, "key": "TRAINSHED_DB"}}
    image = settings.gpu_image if resources.gpus else settings.image
    # GPUs exchange gradients through shared memory, of which a container has only 64 MB.
    needs_shared_memory = resources.gpus > 1 and SHARED_MEMORY_PATH not in _get_mounted_volumes(
        settings
    )
    container = {
        "name": CONTAINER_NAME,
        "image": image,
        "command": ["python", "-m", "trainshed_jobs"],
        "args": arguments,
        "envFrom": [{"secretRef": {"name": settings.secret}}],
        "env": [
            {"name": "TRAINSHED_STORE", "value": Environment.from_environ().store},
            {"name": "TRAINSHED_RUNNER", "value": "kubernetes"},
            {"name": "TRAINSHED_IMAGE", "value": image},
            {"name": "TRAINSHED_DB", "valueFrom": database_url_source},
        ],
        "volumeMounts": [{"name": "gradients", "mountPath": SHARED_MEMORY_PATH}]
        if needs_shared_memory
        else [],
        "resources": {"requests": limits, "limits": limits},
    }
    return {
        "metadata": {"labels": {"app.kubernetes.io/name": "trainshed-job"}},
        "spec": {
            "containers": [container],
            "volumes": [{"name": "gradients", "emptyDir": {"medium": "Memory"}}]
            if needs_shared_memory
            else [],
            "activeDeadlineSeconds": max(1, round(settings.deadline_hours * 3600)),
            "nodeSelector": resources.node_selector,
            "tolerations": tolerations,
            "priorityClassName": resources.priority,
            "runtimeClassName": settings.gpu_runtime_class if resources.gpus else None,
        },
    }
