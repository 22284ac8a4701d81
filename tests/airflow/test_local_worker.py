"""The process that the local runner's tasks of one run share."""

import os
import signal

import psutil
import pytest

from tests.images import write_shapes
from tests.support.servers import wait_until
from trainshed.database.context import StorageContext
from trainshed.pipeline.planning import plan_training
from trainshed.project.definition import Project
from trainshed.project.overrides import Overrides
from trainshed_airflow.operators.local_worker import publish_worker, start_job


@pytest.fixture
def run_snapshot_job(tmp_path, monkeypatch):
    """Return a function that returns the job, its exit status and its output."""
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "shapes", size=16)

    def run_job(data="shapes", signal_number=None):
        project = Project(name="shapes", data=str(tmp_path / data))
        run_id = plan_training(
            StorageContext.open(), project, Overrides(), origin=os.urandom(4).hex()
        )
        arguments, link = ["snapshot", run_id], tmp_path / "link"
        with (
            (tmp_path / "output").open("w") as output,
            start_job(link, arguments, {}, output.fileno()) as job,
        ):
            if signal_number:
                os.kill(job.process_id, signal_number)
            status = job.wait_for_status()
        publish_worker(link, job)
        return job, status, (tmp_path / "output").read_text()

    return run_job


def test_jobs_share_a_process_until_one_fails(run_snapshot_job, tmp_path):
    first, first_status, first_output = run_snapshot_job()
    second, second_status, second_output = run_snapshot_job("nowhere")

    assert first.process_id == second.process_id and (first_status, second_status) == (0, 2)
    assert "2 classes" in first_output and "2 classes" not in second_output
    assert "nowhere" in second_output
    psutil.Process(second.process_id).wait(30)
    assert not os.path.lexists(second.address)


def test_killed_process_has_no_status_and_is_replaced(run_snapshot_job, tmp_path):
    killed, killed_status, _ = run_snapshot_job(signal_number=signal.SIGKILL)
    job, status, _ = run_snapshot_job()

    assert (killed_status, status) == (None, 0) and job.process_id != killed.process_id
    os.kill(job.process_id, signal.SIGTERM)
    wait_until(lambda: not (tmp_path / "link").is_symlink(), "the removal of the link")
