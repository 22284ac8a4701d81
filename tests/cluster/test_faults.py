"""Run behavior when pods fail to start or are disrupted."""

import os
import signal
import time
from contextlib import suppress

import psutil
import pytest
from sqlalchemy import func, select

from tests.cluster.gpu_node import GPU_RESOURCE, simulate_gpu_node
from tests.support.servers import wait_until
from trainshed.database import tables
from trainshed.pipeline import step_state
from trainshed.pipeline.completion import RUN_STOPPED_MESSAGE
from trainshed_airflow.local.embedded import AIRFLOW_COMMAND

pytestmark = pytest.mark.cluster

LONG_RUNNING_CANDIDATES = [{"recipe": "scratch", "epochs": 100_000, "resources": {"cpu": 0.5}}]
# Applies only to this DAG's tasks, so that other tests do not time out on a slow host.
SHORT_PENDING_TIMEOUT_POLICY = """
import os, airflow.sdk
if airflow.sdk.get_parsing_context().dag_id == "trainshed_train_unfit":
    os.environ["TRAINSHED_POD_PENDING_MINUTES"] = "0.7"
"""
TIMEOUT_POLICY = """
if late := globals().get("trainshed_train_late"):
    from datetime import timedelta
    training = late.get_task("train_from_scratch")
    training.execution_timeout, training.retries = timedelta(seconds=20), 0
"""


def make_scratch_candidate(name, **fields):
    return {"recipe": "scratch", "name": name, "epochs": 8, **fields}


def count_recorded_epochs(platform, run_id):
    query = select(func.count()).where(tables.epochs.c.run == run_id)
    return platform.storage.database.fetch_first(query)[0]


def wait_for_next_epoch(platform, run_id):
    """Wait until another epoch is recorded, and return the training pod."""
    initial_count = count_recorded_epochs(platform, run_id)
    wait_until(lambda: count_recorded_epochs(platform, run_id) > initial_count, "an epoch")
    return platform.pods.get_run_pods(run_id, "train")[-1]


def kill_and_restart_scheduler(server):
    """Kill the scheduler and its tasks, as a container crash would, then restart it."""
    [scheduler] = [process for process in server.processes if "scheduler" in process.args]
    parent = psutil.Process(scheduler.pid)
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    scheduler.wait()
    server._spawn_process(scheduler.args[len(AIRFLOW_COMMAND) :])


def test_input_error_fails_task_without_retry(platform):
    dag_id = platform.add_project("nothing", data=str(platform.directory / "shapes"))
    run = platform.airflow.trigger_dag(dag_id)
    assert run.wait_for_completion() == "failed"
    result = platform.get_run_result(run)
    assert (
        str(platform.directory / "shapes") in result.error
        and "cannot access local paths" in result.error
    )
    assert result.error in run.get_task_log("snapshot")
    assert len(platform.pods.get_run_pods(result.run)) == 1


def test_oom_and_unschedulable_pods_fail_once_with_reason(platform):
    platform.append_to_dag_file(SHORT_PENDING_TIMEOUT_POLICY)
    candidates = [
        make_scratch_candidate("valid"),
        make_scratch_candidate("oom", resources={"memory": "150Mi"}),
        make_scratch_candidate("unschedulable", resources={"node_selector": {"pool": "none"}}),
    ]
    run = platform.airflow.trigger_dag(
        platform.add_project("unfit", candidates=candidates)
    ).wait_for_success()

    result = platform.get_run_result(run)
    _, oom, unschedulable = result.candidates
    assert result.winner == "valid"
    assert "out of memory at its limit of 150Mi. Raise `resources: memory`" in oom.error
    assert "could not be scheduled" in unschedulable.error and "selector" in unschedulable.error
    assert "Waiting for a node" in run.get_task_log("train_from_scratch[unschedulable]")
    for candidate in (oom, unschedulable):
        task = f"train_from_scratch[{candidate.name}]"
        assert candidate.error in run.get_task_log(task)
        assert (
            run.get_task_instances()[task]["state"],
            run.get_task_instances()[task]["try_number"],
        ) == ("failed", 1)
    platform.pods.wait_until_empty()


def test_evictions_use_no_retry_and_do_not_change_scores(platform, core_api):
    candidates = [make_scratch_candidate("scratch", epochs=60)]
    run, run_id = platform.trigger_and_wait_for_plan(
        platform.add_project("evicted", candidates=candidates)
    )
    namespace, evict_pod = platform.pods.namespace, platform.pods.evict_pod

    def delete_pod(name):
        core_api.delete_namespaced_pod(name, namespace)

    def force_delete_pod(name):
        core_api.delete_namespaced_pod(name, namespace, grace_period_seconds=0)

    for attempt, disrupt_pod in enumerate(
        [evict_pod, delete_pod, force_delete_pod, evict_pod, delete_pod], start=1
    ):
        wait_until(
            lambda n=attempt: (
                step_state.get_step_state(platform.storage, run_id, "train", "scratch").attempt == n
            ),
            "the next pod",
        )
        disrupt_pod(wait_for_next_epoch(platform, run_id).metadata.name)

    [disrupted] = platform.get_run_result(run.wait_for_success()).candidates
    assert run.get_task_instances()["train_from_scratch[scratch]"]["try_number"] == 1
    assert len(platform.pods.get_run_pods(run_id, "train")) == 6
    assert [epoch.epoch for epoch in disrupted.epochs] == list(range(1, 61))
    baseline_run = platform.airflow.trigger_dag(
        "trainshed_train_evicted", force=True
    ).wait_for_success()
    [baseline] = platform.get_run_result(baseline_run).candidates
    assert not baseline.reused
    assert disrupted.test == baseline.test


def test_pod_survives_task_and_scheduler_kill_but_not_run_cancellation(platform):
    run, run_id = platform.trigger_and_wait_for_plan(
        platform.add_project("endless", candidates=LONG_RUNNING_CANDIDATES)
    )
    pod = wait_for_next_epoch(platform, run_id)

    def get_training_task():
        return next(
            t for t in run.get_task_instances().values() if t["task_id"] == "train_from_scratch"
        )

    def assert_pod_adopted(try_number):
        wait_until(
            lambda: get_training_task()["try_number"] == try_number, "the retry", poll_interval=1
        )
        run.wait_for_log("train_from_scratch", "Reusing existing pod")
        assert wait_for_next_epoch(platform, run_id).metadata.name == pod.metadata.name
        assert step_state.get_step_state(platform.storage, run_id, "train", "scratch").attempt == 1

    process = psutil.Process(get_training_task()["pid"])
    assert os.getpid() in [parent.pid for parent in process.parents()]
    process.send_signal(signal.SIGKILL)
    assert_pod_adopted(2)
    kill_and_restart_scheduler(platform.server)
    assert_pod_adopted(3)

    run.mark_failed()

    assert run.wait_for_completion() == "failed"
    platform.pods.wait_until_empty()
    assert len(platform.pods.get_run_pods(run_id, "train")) == 1
    assert platform.get_run_result(run).status == "failed"
    assert (
        step_state.get_step_state(platform.storage, run_id, "train", "scratch").status == "failed"
    )


def test_run_survives_postgres_and_minio_outage(platform, postgres, minio):
    candidates = [make_scratch_candidate("scratch", epochs=30)]
    run, run_id = platform.trigger_and_wait_for_plan(
        platform.add_project("outage", candidates=candidates)
    )
    wait_for_next_epoch(platform, run_id)

    for server in (postgres, minio):
        server.stop()
    time.sleep(30)
    for server in (minio, postgres):
        server.start()

    result = platform.get_run_result(run.wait_for_success())
    assert result.gate.decision == "promoted"
    assert [epoch.epoch for epoch in result.candidates[0].epochs] == list(range(1, 31))


def wait_for_deferred_task(run):
    def list_deferred_tasks():
        return [name for name, state in run.get_task_states().items() if state == "deferred"]

    return wait_until(list_deferred_tasks, "the deferral", poll_interval=0.5)[0]


def test_deferred_task_timeout_deletes_pod(platform):
    platform.append_to_dag_file(TIMEOUT_POLICY)
    dag_id = platform.add_project(
        "late", candidates=[make_scratch_candidate("late")], resources={"gpus": 1}
    )

    run = platform.airflow.trigger_dag(dag_id)

    assert run.wait_for_completion() == "failed"
    result = platform.get_run_result(run)
    # On a slow host the task may not be deferred yet; Airflow then enforces the timeout.
    assert "`execution_timeout` of 0:00:20" in result.error or result.error == RUN_STOPPED_MESSAGE
    platform.pods.wait_until_empty()


def test_gpu_task_defers_until_scheduled_and_fails_without_visible_gpu(platform, core_api):
    dag_id = platform.add_project(
        "gpu", candidates=[make_scratch_candidate("large")], resources={"gpus": 1}
    )
    cancelled = platform.airflow.trigger_dag(dag_id)
    wait_for_deferred_task(cancelled)
    cancelled.mark_failed()
    platform.pods.wait_until_empty()

    run = platform.airflow.trigger_dag(dag_id)
    task_name = wait_for_deferred_task(run)
    wait_until(
        lambda: "Checking pod" in run.get_task_log(task_name), "the triggerer", poll_interval=1
    )
    with simulate_gpu_node(core_api) as node:
        assert run.wait_for_completion() == "failed"

    result, task = platform.get_run_result(run), "train_from_scratch[large]"
    [pod] = platform.pods.get_run_pods(result.run, "train")
    assert pod.spec.node_name == node
    assert f"Insufficient {GPU_RESOURCE}" in run.get_task_log(task)
    assert "GPU" in result.error and result.error in run.get_task_log(task)
    [snapshot] = platform.pods.get_run_pods(result.run, "snapshot")
    assert not snapshot.spec.containers[0].resources.limits
