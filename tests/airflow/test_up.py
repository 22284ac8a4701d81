import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import requests

from tests.images import write_shapes
from tests.support.airflow_api import AirflowClient
from tests.support.servers import find_free_port, wait_until

COMMAND = Path(sys.executable).with_name("trainshed")


def start_up_command(directory, port):
    with (directory / "stderr.txt").open("w") as stderr:
        return subprocess.Popen([COMMAND, "up", "--port", str(port)], cwd=directory, stderr=stderr)


def find_processes(working_directory):
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] == str(working_directory)
    ]


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    write_shapes(folder / "shapes")
    candidates = "[{recipe: scratch, epochs: 100000}]"
    (folder / "shapes.yaml").write_text(f"{{name: shapes, data: shapes, candidates: {candidates}}}")
    (folder / "broken.yaml").write_text("{name: broken, data: shapes, effort: huge}")
    return folder


@pytest.fixture(scope="module")
def up_process(project_directory):
    process = start_up_command(project_directory, find_free_port())
    yield process
    process.terminate()
    process.wait()


@pytest.fixture(scope="module")
def airflow(project_directory, up_process):
    def find_credentials():
        stderr = (project_directory / "stderr.txt").read_text()
        assert up_process.poll() is None, stderr
        return re.search(r"Open (\S+) and log in as (\S+) with the password (\S+)\n", stderr)

    return AirflowClient(*wait_until(find_credentials, "the login credentials").groups())


def test_port_in_use_is_rejected(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert start_up_command(tmp_path, listener.getsockname()[1]).wait() == 2
    assert "Choose another with --port" in (tmp_path / "stderr.txt").read_text()


@pytest.mark.slow
def test_server_binds_only_to_loopback_and_requires_login(project_directory, airflow):
    sockets = [
        connection
        for process in find_processes(project_directory)
        for connection in process.net_connections()
    ]
    assert {connection.laddr.ip for connection in sockets if connection.status == "LISTEN"} == {
        "127.0.0.1"
    }
    assert requests.get(f"{airflow.url}/api/v2/dags").status_code == 401


@pytest.mark.slow
def test_invalid_project_file_is_import_error_and_other_dags_load(airflow):
    [error] = wait_until(
        lambda: airflow.get("/importErrors")["import_errors"], "an error", poll_interval=1
    )
    assert "broken.yaml: effort" in error["stack_trace"]
    assert wait_until(
        lambda: "trainshed_train_shapes" in airflow.list_dag_ids(), "the DAG", poll_interval=1
    )


@pytest.mark.slow
def test_invalid_form_input_fails_with_reason_and_without_retry(project_directory, airflow):
    forbidden_path = str(project_directory.parent / "{{ 6 * 7 }}")
    allowed_path = str(project_directory / "shapes")
    runs_by_error = {
        f"{forbidden_path} is outside": airflow.trigger_dag(
            "trainshed_train", name="other", data=forbidden_path
        ),
        "model: ": airflow.trigger_dag(
            "trainshed_train", name="other", data=allowed_path, model="a:b"
        ),
        "belongs to a project file": airflow.trigger_dag(
            "trainshed_train", name="shapes", data=allowed_path
        ),
        "Trigger trainshed_predict_shapes": airflow.trigger_dag(
            "trainshed_predict", name="shapes", input=allowed_path, output=f"{allowed_path}.csv"
        ),
        f"{forbidden_path}.csv is outside": airflow.trigger_dag(
            "trainshed_predict_shapes", input=allowed_path, output=f"{forbidden_path}.csv"
        ),
    }
    for expected_error, run in runs_by_error.items():
        assert run.wait_for_completion() == "failed"
        assert run.get_task_instances()["plan"]["try_number"] == 1
        assert expected_error in run.get_task_log("plan") and expected_error in run.get_task_log(
            "finish"
        )


@pytest.mark.slow
def test_form_with_a_wrong_path_leaves_no_project(project_directory, airflow):
    run = airflow.trigger_dag("trainshed_train", name="typo", data=str(project_directory / "no"))
    assert run.wait_for_completion() == "failed"
    assert run.get_task_states()["plan"] == "success"
    assert "does not exist" in run.get_task_log("finish")
    command = [COMMAND, "recover", "typo"]  # searches both the store and the database
    result = subprocess.run(command, cwd=project_directory, capture_output=True, text=True)
    assert "no project 'typo'" in result.stderr


@pytest.mark.slow
def test_sigint_during_training_terminates_all_processes(project_directory, up_process, airflow):
    airflow.trigger_dag("trainshed_train_shapes").wait_for_log(
        "train_from_scratch", "Training scratch"
    )
    up_process.send_signal(signal.SIGINT)
    assert up_process.wait() == 0
    assert find_processes(project_directory) == []
