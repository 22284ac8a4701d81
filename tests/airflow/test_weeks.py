"""A project's retraining lifecycle under a real scheduler, with data and models in MinIO."""

import csv
import io
import json
import random
import shutil
from pathlib import Path

import pytest

from tests.images import write_shapes
from tests.pipeline.harness import PipelineHarness
from tests.support.airflow_api import AirflowClient
from tests.support.buckets import sync_directory
from tests.support.servers import find_free_port, wait_until
from trainshed.database.context import StorageContext
from trainshed.pipeline.completion import RUN_STOPPED_MESSAGE
from trainshed.pipeline.execution import run_pipeline
from trainshed.pipeline.planning import plan_training
from trainshed.project.definition import Project
from trainshed.project.overrides import Overrides
from trainshed.registry import champions, journal
from trainshed.results.run_result import get_run_result
from trainshed.storage import open_store
from trainshed_airflow.common.job_outcome import JOB_CANCELLED
from trainshed_airflow.common.names import format_dag_run_origin
from trainshed_airflow.local.standalone import ADMIN_USERNAME, StandaloneAirflow

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TRAIN, PREDICT, APPROVE = (
    f"trainshed_{action}_shapes" for action in ("train", "predict", "approve")
)
# The job, its task and the `promote` task race to record a cancellation.
CANCELLATION_MESSAGES = ("Interrupted.", JOB_CANCELLED.message, RUN_STOPPED_MESSAGE)
UPSTREAM_DAG_TEMPLATE = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

with DAG("label_photos", is_paused_upon_creation=False):
    EmptyOperator(task_id="label", outlets=[Asset(name="photos", uri="{photos}")])
"""
TIMEOUT_POLICY = """
from datetime import timedelta
trainshed_train_often.dagrun_timeout = timedelta(seconds=1)
"""
PROJECT_TEMPLATE = """
name: shapes
data: {photos}
schedule: [{photos}]
effort: quick
candidates: [{{recipe: scratch, epochs: 10}}]
predict: {{input: {root}/new, output: {root}/labels.csv, schedule: promotion}}
notify:
  - when: promotion
    notifier: tests.support.notifier.AppendToFile
    arguments: {{file: {notification_file}, text: "{{{{ trainshed.message }}}}"}}
  - when: failure
    notifier: tests.support.notifier.AppendToFile
    arguments: {{file: {notification_file}, text: "{{{{ trainshed.message }}}}"}}
"""


@pytest.fixture
def airflow(tmp_path, s3_location, postgres_url, monkeypatch):
    for name, value in {
        "TRAINSHED_HOME": tmp_path / "home",
        "TRAINSHED_STORE": f"{s3_location}/store",
        "TRAINSHED_DB": postgres_url,
        "TRAINSHED_DATA_LOCATIONS": f"{s3_location}/new,{s3_location}/custom",
        "PYTHONPATH": f"{ROOT}:{ROOT}/tests/support/paused_report",
        "PAUSE_REPORT_FILE": tmp_path / "pause-report",
        "HF_HUB_CACHE": tmp_path / "hub",
        "HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}",
    }.items():
        monkeypatch.setenv(name, str(value))
    template_values = {
        "root": s3_location,
        "photos": f"{s3_location}/photos",
        "notification_file": tmp_path / "notifications.txt",
    }
    (tmp_path / "shapes.yaml").write_text(PROJECT_TEMPLATE.format(**template_values))
    server = StandaloneAirflow(find_free_port(), tmp_path)
    (server.home / "dags").mkdir(parents=True)
    (server.home / "dags/upstream.py").write_text(UPSTREAM_DAG_TEMPLATE.format(**template_values))
    with server:
        airflow = AirflowClient(server.url, ADMIN_USERNAME, server.password)
        wait_until(
            lambda: {TRAIN, "label_photos"} <= airflow.list_dag_ids(), "the DAGs", poll_interval=1
        )
        yield airflow


def copy_with_random_labels(source_directory, output_directory):
    files, classes = (
        sorted(source_directory.rglob("*.png")),
        sorted(path.name for path in source_directory.iterdir()),
    )
    labels = random.Random(0).choices(classes, k=len(files))
    for index, (file, label) in enumerate(zip(files, labels, strict=True)):
        (output_directory / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, output_directory / label / f"{index}.png")
    return output_directory


def test_retraining_lifecycle_promotes_rolls_back_and_requests_approval(
    airflow, tmp_path, s3_location
):
    context, bucket = StorageContext.open(), open_store(s3_location)
    new_images = write_shapes(tmp_path / "new", ("disc", "square", "ring"), per_class=2, seed=9)
    sync_directory(new_images, f"{s3_location}/new")

    def retrain(photos, cancel_during_report=False):
        sync_directory(photos, f"{s3_location}/photos")
        number = len(airflow.list_dag_runs(TRAIN)) + 1
        if cancel_during_report:
            (tmp_path / "pause-report").touch()
        airflow.trigger_dag("label_photos")
        run = airflow.wait_for_run(TRAIN, number)
        if cancel_during_report:
            run.wait_for_log("judge", "Rendering the report")
            run.mark_failed()
            assert run.wait_for_completion() == "failed"
            (tmp_path / "pause-report").unlink()
        else:
            run.wait_for_success()
        assert run.initial_response["logical_date"] is None
        return run, get_run_result(context, run.get_trainshed_run_id())

    def score_predictions(run, file="labels.csv"):
        """Return the version used, and the number of correct predictions out of six."""
        version = get_run_result(
            context, run.wait_for_success().get_trainshed_run_id()
        ).prediction.version
        rows = list(csv.DictReader(io.StringIO(bucket.read(file).decode())))
        assert len(rows) == 6
        return version, sum(f"{row['label']}/" in row["input"] for row in rows)

    def get_champion_version():
        return json.loads(context.store.read("projects/shapes/champion.json"))["version"]

    # The first model is promoted, which triggers prediction. It has no class "ring".
    photos = write_shapes(tmp_path / "photos", per_class=80)
    run, result = retrain(photos)
    assert (result.gate.decision, get_champion_version()) == ("promoted", 1)
    assert run.get_task_states()["train_from_scratch[scratch]"] == "success"
    assert score_predictions(airflow.wait_for_run(PREDICT, 1)) == (1, 4)

    # Nothing has changed, so no job follows the snapshot.
    run, result = retrain(photos)
    assert result.status == "unchanged"
    succeeded_tasks = {name for name, state in run.get_task_states().items() if state == "success"}
    assert {name for name in succeeded_tasks if "list" not in name} == {
        "plan",
        "snapshot",
        "finish",
    }

    # More data, with a new class. Cancellation after the verdict does not suppress the event.
    write_shapes(photos, ("disc", "square", "ring"), per_class=100)
    run, result = retrain(photos, cancel_during_report=True)
    assert result.error in CANCELLATION_MESSAGES
    assert (result.gate.decision, get_champion_version()) == ("promoted", 2)
    assert score_predictions(airflow.wait_for_run(PREDICT, 2)) == (2, 6)

    # A model trained on random labels is not promoted.
    run, result = retrain(copy_with_random_labels(photos, tmp_path / "scrambled"))
    assert (result.gate.decision, get_champion_version()) == ("kept", 2)
    assert len(airflow.list_dag_runs(PREDICT)) == 2
    manual_run = airflow.trigger_dag(
        PREDICT, shard_size=4, output=f"{s3_location}/custom/labels.csv"
    )
    assert score_predictions(manual_run, "custom/labels.csv") == (2, 6)
    assert {"predict[0]", "predict[1]"} < set(manual_run.get_task_states())

    # A rollback outside Airflow also triggers prediction.
    champions.roll_back_champion(context, "shapes", actor="ann", reason="Rings are out of season.")
    assert get_champion_version() == 1
    assert score_predictions(airflow.wait_for_run(PREDICT, 4)) == (1, 4)

    # After a rollback a better model is pending approval, and a newer one supersedes it.
    run, result = retrain(write_shapes(photos, ("ring",), per_class=110), cancel_during_report=True)
    assert (result.gate.decision, result.gate.version, get_champion_version()) == ("pending", 4, 1)
    superseded = airflow.wait_for_run(APPROVE, 1)
    assert "version 4" in superseded.wait_for_approval_request()["subject"]
    run, result = retrain(photos)
    assert (result.status, run.get_task_states()["request_approval"]) == ("unchanged", "skipped")

    # `force` retrains on unchanged data. The failed weight download affects one candidate only.
    run = airflow.trigger_dag(TRAIN, force=True, recipes=["scratch", "features"]).wait_for_success()
    assert run.get_task_states()["train_pretrained[features]"] == "failed"
    assert "could not be downloaded" in run.get_task_log("train_pretrained[features]")
    scratch, _ = get_run_result(context, run.get_trainshed_run_id()).candidates
    assert scratch.model and not scratch.reused

    newest = airflow.wait_for_run(APPROVE, 2)
    assert "version 5" in newest.wait_for_approval_request()["subject"]
    assert superseded.wait_for_success().get_task_states()["ask"] == "skipped"
    assert "its status is superseded" in superseded.get_task_log("ask")
    newest.submit_approval_response("Approve", "{{ rings }} are back.").wait_for_success()
    assert get_champion_version() == 5
    with context.database.transaction() as connection:
        approval = journal.list_events(connection, "shapes")[-1]
    assert (approval.who, approval.why) == (f"{ADMIN_USERNAME} in Airflow", "{{ rings }} are back.")
    assert score_predictions(airflow.wait_for_run(PREDICT, 5)) == (5, 6)

    # When every candidate fails, so does the run.
    run = airflow.trigger_dag(TRAIN, recipes=["features"])
    assert run.wait_for_completion() == "failed"
    assert get_run_result(context, run.get_trainshed_run_id()).status == "failed"

    events = airflow.list_asset_events("trainshed://shapes/champion")
    assert events == [{"project": "shapes", "version": number} for number in (1, 2, 1, 5)]
    [external_event] = airflow.list_asset_events("trainshed://shapes/changed-by-command")
    assert external_event["payload"] == {"project": "shapes", "version": 1}
    lines = wait_until(lambda: _read_notifications(tmp_path, 6), "the failure notification")
    promotions, failure = [line for line in lines if "failed" not in line], lines[-1]
    assert promotions == [f"shapes: version {n} is the new champion." for n in (1, 2, 5)]
    assert failure.startswith(f"{TRAIN} failed: ") and "could not be downloaded" in failure


def _read_notifications(directory, min_count):
    lines = (directory / "notifications.txt").read_text().splitlines()
    return len(lines) >= min_count and lines


def test_omitted_events_are_emitted_once_and_decided_request_is_closed(
    airflow, tmp_path, monkeypatch
):
    context = StorageContext.open()
    harness = PipelineHarness(context, tmp_path, monkeypatch)
    # Record what two DAG runs leave if they time out after their verdicts.
    for new_class, approval in (("ring", False), ("triangle", True)):
        harness.add_images(new_class)
        project = Project(
            name="shapes",
            data=str(harness.data),
            candidates=[{"recipe": "scratch"}],
            approval=approval,
        )
        origin = format_dag_run_origin(TRAIN, new_class)
        run_pipeline(context, plan_training(context, project, Overrides(), origin=origin))

    for expected_state in ("success", "skipped"):
        run = airflow.trigger_dag(TRAIN)
        assert run.wait_for_completion() == "failed"  # the project's data was not uploaded
        states = run.get_task_states()
        assert states["promote"] == states["request_approval"] == expected_state
    events = airflow.list_asset_events("trainshed://shapes/champion")
    assert events == [{"project": "shapes", "version": 1}]
    [request] = airflow.list_dag_runs(APPROVE)
    assert "version 2" in request.wait_for_approval_request()["subject"]

    champions.promote_version(context, "shapes", 2, actor="ann", reason="Checked.")

    assert request.wait_for_success().get_task_states()["ask"] == "skipped"
    assert "its status is champion" in request.get_task_log("ask")


def test_cron_starts_run_and_cancelled_or_timed_out_run_is_finalized(airflow, tmp_path):
    write_shapes(tmp_path / "photos")
    (tmp_path / "often.yaml").write_text(
        "{name: often, data: photos, schedule: '* * * * *',"
        " candidates: [{recipe: scratch, epochs: 100000}]}"
    )
    wait_until(
        lambda: "trainshed_train_often" in airflow.list_dag_ids(),
        "the new file's DAG",
        poll_interval=1,
    )
    run = airflow.wait_for_run("trainshed_train_often", 1)
    assert run.initial_response["run_type"] == "scheduled"
    run.wait_for_log("train_from_scratch", "Training scratch")
    assert len(airflow.list_dag_runs("trainshed_train_often")) == 1

    run.mark_failed()

    assert run.wait_for_completion() == "failed"
    context = StorageContext.open()
    result = get_run_result(context, run.get_trainshed_run_id())
    assert result.status == "failed"
    assert result.error in CANCELLATION_MESSAGES

    # A DAG timeout, which a cluster policy can set, also skips the `finish` task.
    run = airflow.wait_for_run("trainshed_train_often", 2)
    wait_until(lambda: run.get_task_states().get("plan") == "success", "the plan", poll_interval=1)
    with (tmp_path / "home/airflow/dags/trainshed_projects.py").open("a") as dag_file:
        dag_file.write(TIMEOUT_POLICY)
    assert run.wait_for_completion() == "failed" and run.get_task_states()["finish"] == "skipped"
    run_id = run.get_trainshed_run_id()
    wait_until(
        lambda: get_run_result(context, run_id).status == "failed", "the callback", poll_interval=1
    )
