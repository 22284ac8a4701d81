"""A real scheduler on this machine that starts real pods."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import kubernetes
import pytest
import yaml

from tests.cluster.pods import PodRecorder
from tests.images import write_shapes
from tests.support.airflow_api import AirflowClient
from tests.support.buckets import sync_directory
from tests.support.servers import find_free_port, wait_until
from trainshed.database.connection import Database
from trainshed.database.context import StorageContext
from trainshed.results.run_result import get_run_result
from trainshed_airflow.local.standalone import ADMIN_USERNAME, StandaloneAirflow

IMAGE = "localhost/trainshed-trainer:dev"
CUSTOM_MODEL_FILE = Path(__file__).with_name("my_models.py")
TINY_CANDIDATE = {"model": "my_models:tiny", "epochs": 6, "batch_size": 8, "learning_rate": 0.1}


def connect_to_test_cluster():
    if "CLUSTER_HOST" not in os.environ:  # never the developer's own cluster
        pytest.fail("Start this through tests/cluster/with-cluster.sh, as `make test-pods` does.")
    kubernetes.config.load_kube_config(os.environ["KUBECONFIG"])
    return kubernetes.client.CoreV1Api()


@dataclass
class Platform:
    server: StandaloneAirflow
    airflow: AirflowClient
    pods: PodRecorder
    bucket: str
    directory: Path
    storage: StorageContext = field(default_factory=StorageContext.open)

    def add_project(self, name, **fields):
        """Write a project file and return the id of its training DAG."""
        project = {"name": name, "data": f"{self.bucket}/shapes", "effort": "quick", **fields}
        (self.directory / f"{name}.yaml").write_text(yaml.safe_dump(project))
        return f"trainshed_train_{name}"

    def append_to_dag_file(self, source):
        with (self.server.home / "dags/trainshed_projects.py").open("a") as dag_file:
            dag_file.write(source)

    def trigger_and_wait_for_plan(self, dag_id, **form):
        """Trigger the DAG, wait for `plan`, and return the DAG run and its database run id."""
        run = self.airflow.trigger_dag(dag_id, **form)
        wait_until(
            lambda: run.get_task_states().get("plan") == "success", "the plan", poll_interval=1
        )
        return run, run.get_trainshed_run_id()

    def get_run_result(self, run):
        return get_run_result(self.storage, run.get_trainshed_run_id())


@contextmanager
def start_platform(core_api, minio, postgres, directory):
    pods, bucket = PodRecorder(core_api), f"s3://{minio.create_bucket()}"
    credentials = minio.variables | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "TRAINSHED_DB": postgres.create_database(),
    }
    Database(credentials["TRAINSHED_DB"]).migrate()
    secret = {"metadata": {"name": "jobs"}, "stringData": credentials}
    core_api.create_namespaced_secret(pods.namespace, secret)
    variables = credentials | {
        "TRAINSHED_HOME": str(directory / ".trainshed"),
        "TRAINSHED_STORE": f"{bucket}/store",
        "TRAINSHED_DATA_LOCATIONS": bucket,
        "TRAINSHED_RUNNER": "kubernetes",
        "TRAINSHED_POD_IMAGE": IMAGE,
        "TRAINSHED_POD_GPU_IMAGE": IMAGE,
        "TRAINSHED_POD_SECRET": "jobs",
        "TRAINSHED_POD_NAMESPACE": pods.namespace,
    }
    shutil.copy(CUSTOM_MODEL_FILE, directory)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        sync_directory(write_shapes(directory / "shapes", per_class=80), f"{bucket}/shapes")
        with StandaloneAirflow(find_free_port(), directory) as server:
            yield Platform(
                server,
                AirflowClient(server.url, ADMIN_USERNAME, server.password),
                pods,
                bucket,
                directory,
            )
    pods.close()
