"""The trigger of a deferred job pod."""

from collections.abc import AsyncIterator
from typing import Any

from airflow.providers.cncf.kubernetes.triggers.pod import ContainerState, KubernetesPodTrigger
from airflow.triggers.base import TriggerEvent

from trainshed_airflow.operators.pod_termination import is_node_lost


class PodTrigger(KubernetesPodTrigger):
    """KubernetesPodTrigger that also fires for a pod whose node has stopped responding."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", super().serialize()[1]

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async for event in super().run():
            # The provider's error events omit it, and the task would repeat the whole log.
            yield TriggerEvent(event.payload | {"last_log_time": self.last_log_time})

    def define_pod_container_state(self, pod: Any) -> ContainerState:
        if is_node_lost(pod):
            return ContainerState.FAILED
        return super().define_pod_container_state(pod)
