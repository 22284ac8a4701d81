"""Cluster resource requests of a training pod."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from trainshed.config.base import ConfigSection

# A unit is required: Kubernetes reads `8` as 8 bytes and `512m` as 0.512 bytes.
Memory = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)?(Mi|Gi|Ti|M|G|T)$")]


class Toleration(ConfigSection):
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Resources(ConfigSection):
    gpus: NonNegativeInt = 0
    """GPUs per training pod, used data-parallel. An embedding pod gets one."""
    cpu: PositiveFloat | None = None
    """CPU cores per pod, such as 4 or 0.5."""
    memory: Memory | None = None
    """Memory for each pod, such as `8Gi`."""
    disk: Memory | None = None
    """Ephemeral storage for each pod, such as `50Gi`. The default follows the snapshot size."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Node labels required by embedding and training pods."""
    tolerations: tuple[Toleration, ...] = ()
    """Tolerations of embedding and training pods."""
    priority: str | None = None
    """The name of a Kubernetes priority class."""

    def exclude_gpu_keys(self) -> "Resources":
        """Return the resources of a pod that runs on any node."""
        return self.model_copy(update={"gpus": 0, "node_selector": {}, "tolerations": ()})

    def merge_with_defaults(self, defaults: "Resources") -> "Resources":
        """Return `defaults` updated with the keys that were explicitly set here."""
        explicit_values = {key: getattr(self, key) for key in self.model_fields_set}
        return defaults.model_copy(update=explicit_values)
