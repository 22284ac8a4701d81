"""Kubernetes checks of `trainshed doctor`, run with the caller's credentials."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from trainshed.common.environment import Environment
from trainshed.common.errors import TrainshedError
from trainshed_airflow.common.job_outcome import check_shared_storage
from trainshed_airflow.operators.certificates import explain_strict_verification_error
from trainshed_airflow.operators.pod_spec import GPU_RESOURCE, PodSettings, build_pod_spec

HTTP_NOT_FOUND = 404
REQUEST_TIMEOUT_SECONDS = 15
REQUIRED_PERMISSIONS = {
    "pods": ("create", "get", "list", "patch", "delete"),
    "pods/log": ("get",),
    "events": ("list", "watch"),
}


def check_permissions() -> str:
    with _connect_to_cluster() as (_, namespace):
        missing_permissions = [
            f"{verb} {resource}"
            for resource, verbs in REQUIRED_PERMISSIONS.items()
            for verb in verbs
            if not _is_authorized(verb, resource, namespace)
        ]
    if missing_permissions:
        raise TrainshedError(
            f"this account lacks permission to {', '.join(missing_permissions)} in namespace "
            f"{namespace}. Bind it to a Role with these permissions."
        )
    return f"this account can create and monitor pods in namespace {namespace}"


def check_pod_admission() -> str:
    check_shared_storage(Environment.from_environ(), "LocalExecutor")
    settings = PodSettings.from_environment()
    pod = build_pod_spec(settings, settings.resources, ["--help"])
    pod["metadata"] |= {
        "name": f"trainshed-doctor-{uuid.uuid4().hex}",
        "namespace": settings.namespace,
    }
    with _connect_to_cluster() as (core_api, namespace):
        core_api.create_namespaced_pod(
            namespace, pod, dry_run="All", _request_timeout=REQUEST_TIMEOUT_SECONDS
        )
        if not _is_authorized("get", "secrets", namespace):
            return "the job pod passes admission; Secret not checked (no permission to get secrets)"
        try:
            keys = core_api.read_namespaced_secret(settings.secret, namespace).data or {}
        except client.ApiException as error:
            if error.status != HTTP_NOT_FOUND:
                raise
            keys = {}
    if "TRAINSHED_DB" not in keys:
        raise TrainshedError(
            f"namespace {namespace} has no Secret {settings.secret!r} with the key TRAINSHED_DB. "
            "Create it, or correct TRAINSHED_POD_SECRET."
        )
    return "the job pod passes admission, and its Secret exists"


def check_gpu_nodes() -> str:
    with _connect_to_cluster() as (core_api, _):
        if not _is_authorized("list", "nodes", None):
            return "not checked (no permission to list nodes)"
        nodes = core_api.list_node(_request_timeout=REQUEST_TIMEOUT_SECONDS).items
    gpu_count = sum(int((node.status.allocatable or {}).get(GPU_RESOURCE, 0)) for node in nodes)
    if not gpu_count:
        return "no node has an allocatable GPU; `resources: gpus` requires NVIDIA's device plugin"
    if not PodSettings.from_environment().gpu_image:
        return f"{gpu_count} allocatable; set TRAINSHED_POD_GPU_IMAGE to use them"
    return f"{gpu_count} allocatable"


CLUSTER_CHECKS: dict[str, Callable[[], str]] = {
    "permissions": check_permissions,
    "pods": check_pod_admission,
    "GPUs": check_gpu_nodes,
}


@contextmanager
def _connect_to_cluster() -> Iterator[tuple[Any, str]]:
    """Yield the core API client and the namespace.

    Credentials are loaded as KubernetesPodOperator loads them without an Airflow connection.
    """
    namespace = PodSettings.from_environment().namespace
    try:
        if os.getenv("KUBERNETES_SERVICE_HOST"):
            config.load_incluster_config()
        else:
            config.load_kube_config()
        yield client.CoreV1Api(), namespace
    except (client.ApiException, config.ConfigException, HTTPError) as error:
        if explanation := explain_strict_verification_error(error):
            raise TrainshedError(explanation) from None
        if isinstance(error, client.ApiException):
            raise TrainshedError(f"Kubernetes API error: {error.reason}. {error.body}") from None
        raise TrainshedError(
            f"cannot connect to the cluster ({error}). Check KUBECONFIG."
        ) from None


def _is_authorized(verb: str, resource: str, namespace: str | None) -> bool:
    name, _, subresource = resource.partition("/")
    attributes = {
        "verb": verb,
        "resource": name,
        "subresource": subresource,
        "namespace": namespace,
    }
    review: Any = {"spec": {"resourceAttributes": attributes}}
    response: Any = client.AuthorizationV1Api().create_self_subject_access_review(
        review, _request_timeout=REQUEST_TIMEOUT_SECONDS
    )
    return response.status.allowed
