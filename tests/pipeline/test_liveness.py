import time
from pathlib import Path

import pytest

from tests.support.servers import wait_until
from trainshed.pipeline import liveness
from trainshed.pipeline.completion import abandon_run
from trainshed.pipeline.planning import plan_training
from trainshed.pipeline.step_state import is_retry_needed
from trainshed.project.definition import create_one_off_project
from trainshed.project.overrides import Overrides
from trainshed.results.run_request import get_run_row


def start_run(context, origin):
    return plan_training(
        context, create_one_off_project("pets", "photos"), Overrides(), origin=origin
    )


def test_command_writes_heartbeats_and_keeps_own_run_open(context, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path))
    monkeypatch.setenv("TRAINSHED_STORE", context.store.get_url())
    monkeypatch.setattr(liveness, "HEARTBEAT_INTERVAL_SECONDS", 0.01)
    with liveness.hold_command_origin() as origin:
        assert start_run(context, origin) == start_run(context, origin)
        key = f"heartbeats/{Path(origin).stem}"
        for _ in range(2):
            wait_until(lambda: context.store.exists(key), "a heartbeat")
            context.store.delete(key)
    assert not list(context.store.list("heartbeats"))


def test_next_command_closes_run_left_open(context, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path))
    monkeypatch.setenv("TRAINSHED_STORE", context.store.get_url())
    with pytest.raises(OSError, match="full"), liveness.hold_command_origin() as origin:
        run_id = start_run(context, origin)
        raise OSError("The disk is full.")
    liveness.close_killed_runs(context)
    assert get_run_row(context, run_id).status == "failed"
    assert not list(context.store.list("heartbeats")) + list(tmp_path.glob("*.running"))


def test_remote_run_is_closed_after_heartbeat_timeout(context, monkeypatch):
    expired_run, unmonitored_run = (
        start_run(context, f"command:/elsewhere/{name}.running") for name in "ab"
    )
    context.store.write("heartbeats/a", b"")
    liveness.close_killed_runs(context)
    assert get_run_row(context, expired_run).status == "running"

    future_time = time.time() + 16 * 60
    monkeypatch.setattr(liveness, "time", type("Clock", (), {"time": lambda: future_time}))
    start_run(context, "airflow:pets/1")
    assert [get_run_row(context, run_id).status for run_id in (expired_run, unmonitored_run)] == [
        "failed",
        "running",
    ]
    assert not context.store.exists("heartbeats/a")


def test_closed_run_needs_no_retry(context):
    run_id = start_run(context, "airflow:pets/1")
    assert is_retry_needed(context, run_id, "snapshot")
    abandon_run(context, run_id)
    assert not is_retry_needed(context, run_id, "snapshot")
