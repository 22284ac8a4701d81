"""Measure a training pod's scheduling overhead and its cancellation latency.

Usage: CLUSTER_IMAGES=trainer tests/cluster/with-cluster.sh .venv/bin/python -m benchmarks.pods
"""

import os
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.cluster.installation import (
    TINY_CANDIDATE,
    Platform,
    connect_to_test_cluster,
    start_platform,
)
from tests.support.servers import Minio, Postgres, wait_until
from trainshed.database.tables import epochs, steps
from trainshed.pipeline.attempts import build_step_filter


def measure_overhead(platform: Platform, dag_id: str) -> None:
    """Print the task's time outside the step, which runs from Keras import to model upload."""
    run, run_id = platform.trigger_and_wait_for_plan(dag_id)
    task = run.wait_for_success().get_task_instances()["train_from_scratch[tiny]"]
    step = platform.storage.database.fetch_first(
        steps.select().where(build_step_filter(run_id, "train", "tiny"))
    )
    scheduled_at, ended_at = (
        datetime.fromisoformat(task[key]) for key in ("scheduled_when", "end_date")
    )
    before, after = (step.started_at - scheduled_at), (ended_at - step.finished_at)
    print(
        f"{(before + after).total_seconds():5.1f} s added to {step.seconds:.1f} s of work: "
        f"{before.total_seconds():.1f} s before it, {after.total_seconds():.1f} s after"
    )


def measure_cancellation(platform: Platform, dag_id: str) -> None:
    run, run_id = platform.trigger_and_wait_for_plan(dag_id, epochs=100_000)
    epoch_query = epochs.select().where(epochs.c.run == run_id).limit(1)
    wait_until(
        lambda: platform.storage.database.fetch_first(epoch_query), "an epoch", poll_interval=0.5
    )
    started = time.monotonic()
    run.mark_failed()
    platform.pods.wait_until_empty()
    print(f"{time.monotonic() - started:5.1f} s from cancelling a run until its pod is gone")


def main() -> None:
    core, host = connect_to_test_cluster(), os.environ["CLUSTER_HOST"]
    with (
        tempfile.TemporaryDirectory() as directory,
        Minio(host) as minio,
        Postgres(host) as postgres,
        start_platform(core, minio, postgres, Path(directory)) as platform,
    ):
        dag_id = platform.add_project("timed", candidates=[TINY_CANDIDATE])
        measure_overhead(platform, dag_id)
        measure_cancellation(platform, dag_id)


if __name__ == "__main__":
    main()
