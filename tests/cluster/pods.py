import threading
import uuid
from contextlib import suppress

import kubernetes
from urllib3.exceptions import ProtocolError

from tests.support.servers import wait_until


class PodRecorder:
    """Create a namespace that admits only `restricted` pods, and record every job pod in it."""

    def __init__(self, core_api):
        self.core_api, self.namespace, self.observed_pods = (
            core_api,
            f"test-{uuid.uuid4().hex[:8]}",
            {},
        )
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        core_api.create_namespace({"metadata": {"name": self.namespace, "labels": labels}})
        self.watch = kubernetes.watch.Watch()
        threading.Thread(target=self._record_pod_events, daemon=True).start()

    def _record_pod_events(self):
        filters = {
            "label_selector": "app.kubernetes.io/name=trainshed-job",
            "resource_version": "0",
        }
        with suppress(ProtocolError):  # raised when `close` ends the stream
            for event in self.watch.stream(
                self.core_api.list_namespaced_pod, self.namespace, **filters
            ):
                self.observed_pods[event["object"].metadata.name] = event["object"]

    def get_run_pods(self, run_id, step=None):
        return [
            pod
            for pod in list(self.observed_pods.values())
            if pod.spec.containers[0].args[1] == run_id
            and step in (None, pod.spec.containers[0].args[0])
        ]

    def evict_pod(self, name):
        self.core_api.create_namespaced_pod_eviction(
            name, self.namespace, {"metadata": {"name": name}}
        )

    def list_pods(self):
        return self.core_api.list_namespaced_pod(self.namespace).items

    def wait_until_empty(self):
        wait_until(lambda: not self.list_pods(), "pod deletion", poll_interval=0.5)

    def close(self):
        self.watch.stop()
        self.core_api.delete_namespace(self.namespace)
