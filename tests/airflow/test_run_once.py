import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import select

from tests.images import write_shapes
from tests.support.servers import find_free_port, wait_until
from trainshed.common.errors import InputError
from trainshed.database.connection import Database
from trainshed.database.context import StorageContext
from trainshed.database.tables import steps
from trainshed.pipeline import step_state
from trainshed.pipeline.liveness import ORIGIN_PREFIX
from trainshed.results.run_request import get_run_row
from trainshed.results.run_result import get_run_result
from trainshed_airflow.local.embedded import run_training_dag


@pytest.fixture
def offline_directory(tmp_path, monkeypatch):
    """Return an empty working directory, with pretrained weights unreachable."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{find_free_port()}")
    return tmp_path


def test_failed_candidate_does_not_block_other_candidates(offline_directory, monkeypatch, capfd):
    write_shapes(offline_directory / "shapes", per_class=60)
    file = offline_directory / "shapes.yaml"
    file.write_text(
        "{name: shapes, data: shapes, effort: quick,"
        " candidates: [{recipe: features}, {recipe: scratch, epochs: 8}]}"
    )
    monkeypatch.setenv(
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{offline_directory}/external.db"
    )

    result = get_run_result(StorageContext.open(), run_training_dag(file))

    features, scratch = result.candidates
    assert (result.status, result.winner) == ("succeeded", "scratch")
    assert scratch.model and "could not be downloaded" in features.error
    captured = capfd.readouterr()
    assert captured.out == ""
    assert "Training scratch" in captured.err
    assert "[info" not in captured.err and "Traceback" not in captured.err
    assert not (offline_directory / "external.db").exists()


def test_input_error_fails_run_without_retry(offline_directory):
    file = offline_directory / "shapes.yaml"
    file.write_text("{name: shapes, data: nowhere}")

    context, run_id = StorageContext.open(), run_training_dag(file)

    result = get_run_result(context, run_id)
    assert result.status == "failed" and result.is_input_error
    assert "nowhere" in result.error
    assert step_state.get_step_state(context, run_id, "snapshot").attempt == 1
    assert get_run_row(context, run_id).origin.startswith(
        ORIGIN_PREFIX
    )  # lets a killed run be finalized


def test_job_launch_failure_is_recorded_with_reason(
    offline_directory, s3_location, postgres_url, monkeypatch
):
    monkeypatch.setenv("TRAINSHED_RUNNER", "kubernetes")
    monkeypatch.setenv("TRAINSHED_STORE", s3_location)
    monkeypatch.setenv("TRAINSHED_DB", postgres_url)
    (offline_directory / "shapes.yaml").write_text("{name: shapes, data: shapes}")
    with pytest.raises(InputError, match="trainshed migrate"):  # steps must not migrate
        StorageContext.open()
    Database(postgres_url).migrate()

    result = get_run_result(
        StorageContext.open(), run_training_dag(offline_directory / "shapes.yaml")
    )

    assert result.is_input_error and "TRAINSHED_POD_" in result.error


def test_sigint_terminates_all_processes_and_finalizes_run(offline_directory):
    write_shapes(offline_directory / "shapes")
    command = [Path(sys.executable).with_name("trainshed"), "demo", "--data", "shapes"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as demo:
        assert any("Starting Airflow" in line for line in demo.stderr)
        context = StorageContext.open()
        step = wait_until(lambda: context.database.fetch_first(select(steps)), "the first job")
        os.killpg(demo.pid, signal.SIGINT)  # as a terminal does
        stderr = demo.stderr.read()  # EOF means that every process has closed the pipe

    assert demo.returncode != 0 and "Traceback" not in stderr
    assert get_run_result(context, step.run).status == "failed"


def test_plan_input_error_is_raised_to_caller(offline_directory):
    file = offline_directory / "shapes.yaml"
    file.write_text("{name: shapes, data: shapes, candidates: [{model: 'missing:model'}]}")
    with pytest.raises(InputError, match="missing"):
        run_training_dag(file)
