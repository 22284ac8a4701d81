"""The Helm chart, installed with the Dockerfile's images in a `restricted` namespace."""

import base64
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.cluster.git_server import GitRepository
from tests.cluster.gpu_node import GPU_RESOURCE, simulate_gpu_node
from tests.cluster.installation import CUSTOM_MODEL_FILE, TINY_CANDIDATE
from tests.cluster.pods import PodRecorder
from tests.images import write_shapes
from tests.support.airflow_api import AirflowClient
from tests.support.buckets import sync_directory
from tests.support.servers import wait_until
from trainshed.database.context import StorageContext
from trainshed.pipeline import step_state
from trainshed.results.run_result import get_run_result

pytestmark = pytest.mark.cluster

CHART = Path(__file__).parents[2] / "helm/trainshed"
SEED_OPTION = "--set=passwordSeed=" + "a" * 32
SHAPES_PROJECT = {
    "data": "s3://trainshed/data/shapes",
    "effort": "quick",
    "candidates": [TINY_CANDIDATE],
}
MODULES = {CUSTOM_MODEL_FILE.stem: CUSTOM_MODEL_FILE.read_text()}


class HelmRelease:
    def __init__(self, core_api, directory):
        self.core_api, self.directory, self.pods = core_api, directory, PodRecorder(core_api)
        self.namespace = self.pods.namespace

    def run_command(self, program, *arguments, check=True):
        command = [program, "--namespace", self.namespace, *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True)
        assert not check or process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def install(self, **values):
        file = self.directory / "values.yaml"
        file.write_text(yaml.safe_dump(values))
        wait_flags = ["--wait", "--wait-for-jobs", "--timeout", "15m"]
        self.run_command(
            "helm", "upgrade", "--install", "shed", CHART, "--values", file, *wait_flags
        )

    def read_secret(self, name):
        data = self.core_api.read_namespaced_secret(f"shed-{name}", self.namespace).data
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    @contextmanager
    def forward_port(self, service, port):
        command = ["kubectl", "-n", self.namespace, "port-forward", f"service/shed-{service}"]
        output = self.directory / f"{service}.forward"
        with (
            output.open("w") as file,
            subprocess.Popen([*command, f":{port}"], stdout=file) as process,
        ):
            try:
                yield wait_until(lambda: re.search(r"127.0.0.1:\d+", output.read_text()), service)[
                    0
                ]
            finally:
                process.terminate()

    @contextmanager
    def open_clients(self):
        """Yield an `AirflowClient` and a `StorageContext` connected through port forwarding."""
        with (
            self.forward_port("airflow", 8080) as airflow,
            self.forward_port("postgres", 5432) as postgres,
            self.forward_port("minio", 9000) as minio,
            pytest.MonkeyPatch.context() as patch,
        ):
            database = self.read_secret("records")["TRAINSHED_DB"].replace(
                "shed-postgres", postgres
            )
            variables = self.read_secret("store") | {
                "AWS_ENDPOINT_URL": f"http://{minio}",
                "TRAINSHED_STORE": "s3://trainshed/store",
                # A rejected encryption request would terminate kubectl's port forwarding.
                "TRAINSHED_DB": f"{database}?sslmode=disable&gssencmode=disable",
            }
            for name, value in variables.items():
                patch.setenv(name, value)
            password = self.read_secret("passwords")["admin"]
            yield AirflowClient(f"http://{airflow}", "admin", password), StorageContext.open()


def create_persistent_volumes(release):
    """Create local volumes if the cluster has no storage class."""
    if release.run_command("kubectl", "get", "storageclasses", "--output", "name"):
        return
    any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    for index in range(3):
        directory = release.directory / f"volume-{index}"
        directory.mkdir()
        spec = {
            "capacity": {"storage": "100Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(directory)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
        }
        name = f"{release.namespace}-{index}"
        release.core_api.create_persistent_volume({"metadata": {"name": name}, "spec": spec})


@pytest.fixture(scope="module")
def release(core_api, tmp_path_factory):
    release = HelmRelease(core_api, tmp_path_factory.mktemp("chart"))
    create_persistent_volumes(release)
    try:
        projects = {"shapes": SHAPES_PROJECT, "gpu": SHAPES_PROJECT | {"resources": {"gpus": 2}}}
        jobs = {"tolerations": [{"key": "spot", "operator": "Exists"}]}
        release.install(projects=projects, modules=MODULES, jobs=jobs)
        yield release
    finally:
        print(release.run_command("kubectl", "get", "pods"))
        release.pods.close()


@pytest.fixture(scope="module")
def first_run(release):
    with release.open_clients() as (airflow, context):
        sync_directory(
            write_shapes(release.directory / "shapes", per_class=80), SHAPES_PROJECT["data"]
        )
        run = airflow.trigger_dag("trainshed_train_shapes").wait_for_success()
        return get_run_result(context, run.get_trainshed_run_id())


def test_install_trains_in_pods_and_passes_helm_test(release, first_run):
    assert first_run.gate.decision == "promoted"
    assert first_run.candidates[0].model.startswith("s3://trainshed/store/")
    assert len(release.pods.get_run_pods(first_run.run, "train")) == 1
    output = release.run_command("helm", "test", "shed", "--logs")
    assert "honours conditional writes" in output and "Airflow is healthy" in output


def test_dashboard_shows_run_and_serves_artifacts(release, first_run):
    with release.open_clients() as (airflow, context):

        def get_page(path):
            response = airflow.http.get(f"{airflow.url}/trainshed{path}")
            assert response.ok, response.text
            return response

        airflow.http.headers["Connection"] = "close"
        assert "version 1" in get_page("/").text
        assert first_run.run in get_page("/projects/shapes").text
        report, model = (
            context.store.read(url.removeprefix(context.store.get_url()))
            for url in (first_run.report, first_run.candidates[0].model)
        )
        assert get_page("/projects/shapes/versions/1/model").content == model
        # The dashboard inserts its links at the start of the header.
        report_body = report.split(b"<header>", 1)[1]
        assert get_page(f"/runs/{first_run.run}/report.html").content.endswith(report_body)


def test_job_pods_have_no_permissions_or_airflow_credentials(release, first_run):
    [pod] = release.pods.get_run_pods(first_run.run, "train")
    secrets = {source.secret_ref.name for source in pod.spec.containers[0].env_from}
    assert secrets == {"shed-records", "shed-store"}
    assert not pod.spec.volumes

    def query_permission(account, *request):
        impersonation_flag = f"--as=system:serviceaccount:{release.namespace}:shed-{account}"
        return release.run_command(
            "kubectl", "auth", "can-i", impersonation_flag, *request, check=False
        ).strip()

    assert (
        query_permission("jobs", "list", "pods")
        == query_permission("airflow", "get", "secrets")
        == "no"
    )
    psql = "psql --host=127.0.0.1 --username=trainshed --no-password airflow 2>&1"
    psql_output = release.run_command(
        "kubectl", "exec", "shed-postgres-0", "--", "bash", "-c", psql, check=False
    )
    assert "no pg_hba.conf entry" in psql_output


def test_reader_role_can_select_only_from_views(release, first_run):
    def run_psql(login, query):
        command = ["exec", "shed-postgres-0", "--", "bash", "-c", 'psql "$0" -Atc "$1" 2>&1']
        return release.run_command("kubectl", *command, login, query, check=False)

    roles = "CREATE ROLE trainshed_reader; CREATE USER viewer PASSWORD 'v' IN ROLE trainshed_reader"
    run_psql("user=postgres", roles)
    release.run_command(
        "kubectl", "exec", "shed-airflow-0", "-c", "scheduler", "--", "trainshed", "reader"
    )

    viewer = "host=shed-postgres user=viewer password=v dbname="
    champions = run_psql(f"{viewer}trainshed", "SELECT project FROM trainshed.champions")
    assert first_run.project in champions.split()
    assert "permission denied" in run_psql(f"{viewer}trainshed", "SELECT * FROM trainshed.runs")
    assert "no pg_hba.conf entry" in run_psql(f"{viewer}airflow", "SELECT 1")


def test_gpu_pod_is_scheduled_on_tainted_node_and_reports_missing_image(
    release, first_run, core_api
):
    with release.open_clients() as (airflow, context):
        run = airflow.trigger_dag("trainshed_train_gpu")
        wait_until(
            lambda: "deferred" in run.get_task_states().values(), "the deferral", poll_interval=1
        )
        assert airflow.get("/pools/trainshed_gpus")["occupied_slots"] == 2
        run_id = run.get_trainshed_run_id()
        with simulate_gpu_node(core_api) as node:  # the tests load no GPU image
            step = (context, run_id, "train", "tiny")
            error = wait_until(
                lambda: step_state.get_step_state(*step).error, "the failure", poll_interval=1
            )
        run.mark_failed()
        assert run.wait_for_completion() == "failed"
    pod = release.pods.get_run_pods(run_id, "train")[0].spec
    assert (pod.node_name, pod.containers[0].resources.limits) == (node, {GPU_RESOURCE: "2"})
    assert {"spot", GPU_RESOURCE} <= {toleration.key for toleration in pod.tolerations}
    assert pod.containers[0].resources.requests["ephemeral-storage"] == "1025Mi"
    assert "trainshed-trainer-gpu:dev could not start" in error


def assert_results_and_logs_remain(airflow, context, first_run):
    assert get_run_result(context, first_run.run) == first_run
    assert context.store.exists("projects/shapes/champion.json")
    log = airflow.list_dag_runs("trainshed_train_shapes")[0].get_task_log(
        "train_from_scratch[tiny]"
    )
    assert "Building the first tiny model" in log


def test_upgrade_adds_project_and_keeps_results_logs_and_passwords(release, first_run):
    passwords, new_dag_id = release.read_secret("passwords"), "trainshed_train_more"

    projects = {"shapes": SHAPES_PROJECT, "more": SHAPES_PROJECT}
    release.install(projects=projects, modules=MODULES, jobs={"deadlineHours": 2})

    assert release.read_secret("passwords") == passwords
    with release.open_clients() as (airflow, context):
        assert_results_and_logs_remain(airflow, context, first_run)
        wait_until(lambda: new_dag_id in airflow.list_dag_ids(), new_dag_id, poll_interval=1)


def test_data_survives_uninstall_and_projects_load_from_git(release, first_run, tmp_path):
    passwords, source = release.read_secret("passwords"), CUSTOM_MODEL_FILE.read_text()
    repository, module = GitRepository(tmp_path), f"ml/{CUSTOM_MODEL_FILE.name}"
    project = yaml.safe_dump(SHAPES_PROJECT | {"name": "shapes"})
    first_commit = repository.commit({"ml/shapes.yaml": project, module: source})

    def wait_for_commit(commit):
        dag = "/dags/trainshed_train_shapes"
        wait_until(lambda: airflow.get(dag)["bundle_version"] == commit, commit, poll_interval=1)

    release.run_command("helm", "uninstall", "shed", "--wait", "--cascade", "foreground")
    with repository.serve_http() as repository_url:
        release.install(git={"repository": repository_url, "folder": "ml", "refreshSeconds": 5})
        assert release.read_secret("passwords") == passwords
        with release.open_clients() as (airflow, context):
            assert_results_and_logs_remain(airflow, context, first_run)
            wait_for_commit(first_commit)
            wait_for_commit(repository.commit({module: source.replace("the first", "a second")}))

            run = airflow.trigger_dag("trainshed_train_shapes").wait_for_success()

            assert "Building a second tiny model" in run.get_task_log("train_from_scratch[tiny]")
            assert airflow.get("/importErrors")["import_errors"] == []


def render_manifests(*arguments):
    manifests = subprocess.check_output(
        ["helm", "template", "shed", CHART, SEED_OPTION, *arguments]
    )
    return {
        (manifest["kind"], manifest["metadata"]["name"]): manifest
        for manifest in yaml.safe_load_all(manifests)
        if manifest
    }


def test_project_file_is_copied_verbatim_and_null_removes_project(core_api, tmp_path):
    text = "name: pets  # {{ 6 * 7 }}\ndata: s3://photos/Ältere\nregroup: {no: [007]}\n"
    (tmp_path / "pets.yaml").write_text(text)
    chart = render_manifests(
        f"--set-file=projects.pets={tmp_path}/pets.yaml", "--set=projects.old=null"
    )
    assert chart["ConfigMap", "shed-projects"]["data"] == {"pets.yaml": text}


def test_user_environment_variable_overrides_chart_default(core_api):
    name = "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT"
    chart = render_manifests(f"--set-string=airflow.env[0].name={name},airflow.env[0].value=7")
    for container in chart["StatefulSet", "shed-airflow"]["spec"]["template"]["spec"]["containers"]:
        assert [variable["value"] for variable in container["env"] if variable["name"] == name] == [
            "7"
        ]


@pytest.mark.parametrize(
    ("argument", "expected_error"),
    [
        ("--set=git.repository=https://example.com/a,projects.b.data=s3://b", "not both"),
        ("--set=git.repository=https://me:planted-secret@example.com/a", "AIRFLOW_CONN_GIT"),
        ("--name-template=" + "a" * 44, "at most 43 characters"),
    ],
)
def test_invalid_values_are_rejected(core_api, argument, expected_error):
    command = ["helm", "template", CHART, SEED_OPTION, argument]
    stderr = subprocess.run(command, capture_output=True, text=True).stderr
    assert expected_error in stderr and "planted-secret" not in stderr


@pytest.mark.parametrize("airflow", [True, False])
def test_external_servers_can_replace_bundled_servers(release, airflow):
    values = {
        "airflow": {"enabled": airflow, "existingServiceAccounts": ["external-worker"]},
        "postgres": {
            "enabled": False,
            "existingRecordsSecret": "external-records",
            "existingAirflowSecret": "external-airflow",
        },
        "minio": {"enabled": False, "existingSecret": "external-store"},
    }
    file, rendered = release.directory / "own.yaml", release.directory / "rendered.yaml"
    file.write_text(yaml.safe_dump(values))
    text = release.run_command(
        "helm", "template", "own", CHART, SEED_OPTION, "--values", file, "--skip-tests"
    )
    rendered.write_text(text)

    dry_run_output = release.run_command(
        "kubectl", "create", "--dry-run=server", "--filename", rendered
    )

    assert re.findall(r"statefulset.apps/(\S+)", dry_run_output) == ["own-airflow"] * airflow
    assert all(f"external-{suffix}" in text for suffix in ("worker", "records", "store"))
    assert ("external-airflow" in text) == airflow


def test_template_requires_seed_and_then_renders_stable_passwords(core_api):
    stderr = subprocess.run(["helm", "template", CHART], capture_output=True, text=True).stderr
    assert "Set passwordSeed" in stderr
    passwords, repeated, other = (
        render_manifests(*arguments)["Secret", "shed-passwords"]["stringData"]
        for arguments in ([], [], ["--set=passwordSeed=" + "b" * 32])
    )
    assert passwords == repeated and len(passwords["fernet"]) == 32
    assert len({*passwords.values(), *other.values()}) == 2 * len(passwords)


def test_the_gpu_check_is_an_optional_helm_test():
    assert ("Pod", "shed-test-gpu") not in render_manifests()

    chart = render_manifests("--set=gpuCheck.enabled=true,jobs.gpuRuntimeClassName=nvidia")

    assert (
        chart["ConfigMap", "shed-settings"]["data"]["TRAINSHED_POD_GPU_RUNTIME_CLASS"] == "nvidia"
    )
    pod = chart["Pod", "shed-test-gpu"]
    (container,) = pod["spec"]["containers"]
    assert pod["metadata"]["annotations"]["helm.sh/hook"] == "test"
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    assert container["image"].endswith("-trainer-gpu:dev")
    assert container["command"] == ["trainshed", "check-gpu"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1}
