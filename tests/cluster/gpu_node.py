"""Advertise two fake GPUs on a node. The scheduler sees them; TensorFlow does not."""

from contextlib import contextmanager

GPU_RESOURCE = "nvidia.com/gpu"
TAINT = {"key": GPU_RESOURCE, "value": "present", "effect": "NoSchedule"}


@contextmanager
def simulate_gpu_node(core_api):
    """Taint a node and yield its name. On a one-node cluster, only tolerating pods can start."""
    nodes = (
        core_api.list_node(label_selector="trainshed-tests/gpu").items or core_api.list_node().items
    )
    name = nodes[0].metadata.name
    core_api.patch_node(name, {"spec": {"taints": [TAINT]}})
    core_api.patch_node_status(
        name, {"status": {"capacity": {GPU_RESOURCE: "2"}, "allocatable": {GPU_RESOURCE: "2"}}}
    )
    try:
        yield name
    finally:
        core_api.patch_node_status(
            name, {"status": {"capacity": {GPU_RESOURCE: "0"}, "allocatable": {GPU_RESOURCE: "0"}}}
        )
        core_api.patch_node(name, {"spec": {"taints": []}})
