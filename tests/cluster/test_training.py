"""End-to-end tests: REST API, scheduler, pods, MinIO and Postgres."""

import csv
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from sqlalchemy import select

from tests.cluster.installation import TINY_CANDIDATE
from tests.images import write_shapes
from tests.support.buckets import sync_directory
from tests.support.servers import wait_until
from trainshed.database import tables
from trainshed.recipes import weights
from trainshed.recipes.backbones import DEFAULT_BACKBONE
from trainshed.registry.versions import get_champion
from trainshed.storage import open_store

pytestmark = pytest.mark.cluster

RECIPES = ["scratch", "augmented", "features", "finetune"]
EVICTED = "evicted"


def evict_pod_after_head_phase(platform, run_id):
    """Evict after the head phase, while the pod builds the backbone for the second phase."""
    fetch_first, candidates, epochs = (
        platform.storage.database.fetch_first,
        tables.candidates,
        tables.epochs,
    )
    candidate_query = select(candidates).where(
        candidates.c.run == run_id, candidates.c.name == EVICTED
    )
    head_phase = wait_until(
        lambda: fetch_first(candidate_query), "the snapshot", poll_interval=1
    ).settings["phases"][0]
    epoch_query = select(epochs).where(epochs.c.run == run_id, epochs.c.candidate == EVICTED)
    wait_until(
        lambda: fetch_first(epoch_query.where(epochs.c.epoch >= head_phase["epochs"])), "the head"
    )
    [pod] = [
        pod
        for pod in platform.pods.get_run_pods(run_id, "train")
        if EVICTED in pod.spec.containers[0].args
    ]
    platform.pods.evict_pod(pod.metadata.name)


@pytest.fixture(scope="module")
def training_run(platform):
    weights.fetch_weights(platform.storage.store, DEFAULT_BACKBONE)  # the pods have no internet
    candidates = [
        *({"recipe": recipe} for recipe in RECIPES),
        {"recipe": "finetune", "name": EVICTED},
    ]
    run, run_id = platform.trigger_and_wait_for_plan(
        platform.add_project("shapes", candidates=candidates), epochs=8
    )
    evict_pod_after_head_phase(platform, run_id)
    return run.wait_for_success()


def test_pods_train_all_four_recipes(platform, training_run):
    result, store = platform.get_run_result(training_run), platform.storage.store
    assert result.gate.decision == "promoted"
    assert [candidate.name for candidate in result.candidates] == [*RECIPES, EVICTED]
    for candidate in result.candidates:
        assert candidate.error is None
        assert candidate.test.accuracy >= 0.9
        assert candidate.model.startswith(f"{platform.bucket}/store/")
        model = store.read(candidate.model.removeprefix(store.get_url()))
        assert "model.weights.h5" in zipfile.ZipFile(io.BytesIO(model)).namelist()
    trained = platform.pods.get_run_pods(result.run, "train")
    assert {pod.spec.containers[0].args[2] for pod in trained} == {*RECIPES, EVICTED}


def test_eviction_between_finetune_phases_does_not_change_results(platform, training_run):
    *_, baseline, evicted = platform.get_run_result(training_run).candidates
    task = f"train_pretrained[{EVICTED}]"
    assert (
        "Resuming after epoch" in training_run.get_task_log(task)
        and training_run.get_task_instances()[task]["try_number"] == 1
    )

    def get_learning_curve(candidate):
        return [epoch.model_dump(exclude={"seconds"}) for epoch in candidate.epochs]

    assert len({epoch.phase for epoch in evicted.epochs}) == 2
    assert (get_learning_curve(evicted), evicted.test) == (
        get_learning_curve(baseline),
        baseline.test,
    )


def test_metrics_are_stored_in_postgres(platform, training_run):
    run_filter = tables.models.c.run == training_run.get_trainshed_run_id()
    rows = platform.storage.database.fetch_rows(
        select(tables.scores.c.split, tables.models.c.software)
        .join(tables.models)
        .where(run_filter)
    )
    assert sorted(row.split for row in rows) == ["test"] * 5 + ["validation"] * 5
    assert {row.software["image"] for row in rows} == {"localhost/trainshed-trainer:dev"}


def test_tasks_are_labelled_by_candidate_and_contain_pod_log(training_run):
    assert "Training augmented" in training_run.get_task_log("train_from_scratch[augmented]")
    assert "Training finetune" in training_run.get_task_log("train_pretrained[finetune]")


def test_pods_have_deadline_and_no_token_and_are_deleted(platform, training_run):
    for pod in platform.pods.get_run_pods(training_run.get_trainshed_run_id()):
        assert pod.spec.active_deadline_seconds == 24 * 3600
        assert not pod.spec.volumes and pod.spec.automount_service_account_token is False
    platform.pods.wait_until_empty()


def test_unchanged_run_starts_only_snapshot_pod(platform, training_run):
    second_run = platform.airflow.trigger_dag("trainshed_train_shapes", epochs=8).wait_for_success()
    assert platform.get_run_result(second_run).status == "unchanged"
    [pod] = platform.pods.get_run_pods(second_run.get_trainshed_run_id())
    assert pod.spec.containers[0].args[0] == "snapshot"


def test_predictions_are_sharded_over_pods(platform, training_run):
    locations = {"input": f"{platform.bucket}/shapes", "output": f"{platform.bucket}/labels.csv"}
    form = {"shard_size": 100, **locations}
    prediction = platform.airflow.trigger_dag("trainshed_predict_shapes", **form).wait_for_success()
    assert len(platform.pods.get_run_pods(prediction.get_trainshed_run_id(), "predict")) == 2
    rows = list(
        csv.DictReader(open_store(platform.bucket).read("labels.csv").decode().splitlines())
    )
    assert len({row["input"] for row in rows}) == len(rows) == 160
    assert sum(f"{row['label']}/" in row["input"] for row in rows) >= 150


def test_five_projects_train_twenty_candidates_concurrently(platform):
    seeds, classes = [1, 2, 3, 4], {"table": ["high", "low"]}
    axes = {"seed": seeds, "prune": False}
    for label, offset in (("high", 1000), ("low", 0)):
        rows = "".join(f"{offset + number},{label}\n" for number in range(80))
        open_store(platform.bucket).write(f"{label}.csv", f"size,kind\n{rows}".encode())
    files = [f"{platform.bucket}/{label}.csv" for label in classes["table"]]
    sweep = [{"recipe": "mlp", "epochs": TINY_CANDIDATE["epochs"], "batch_size": 8} | axes]
    dag_ids = [platform.add_project("table", data=files, label="kind", candidates=sweep)]
    for pair in (["disc", "ring"], ["disc", "square"], ["ring", "square"], ["square", "triangle"]):
        name = "-".join(pair)
        classes[name] = pair
        images = write_shapes(platform.directory / name, pair, per_class=60, size=16)
        data = sync_directory(images, f"{platform.bucket}/{name}")
        dag_ids.append(platform.add_project(name, data=data, candidates=[TINY_CANDIDATE | axes]))
    wait_until(lambda: set(dag_ids) <= platform.airflow.list_dag_ids(), "the DAGs", poll_interval=1)

    runs = [platform.airflow.trigger_dag(dag_id) for dag_id in dag_ids]

    results = [platform.get_run_result(run.wait_for_success()) for run in runs]
    assert len({candidate.model for result in results for candidate in result.candidates}) == 20
    for result in results:
        assert (result.status, result.gate.decision) == ("succeeded", "promoted")
        assert get_champion(platform.storage, result.project).lineage.candidate == result.winner
        assert [candidate.settings["seed"] for candidate in result.candidates] == seeds
        for candidate in result.candidates:
            assert (
                f"/projects/{result.project}/runs/{result.run}/train-{candidate.name}/"
                in candidate.model
            )
            assert [epoch.epoch for epoch in candidate.epochs] == list(
                range(1, TINY_CANDIDATE["epochs"] + 1)
            )
            assert list(candidate.test.labels) == classes[result.project]
    unfinished = select(tables.steps).where(tables.steps.c.status != "done")
    assert platform.storage.database.fetch_rows(unfinished) == []
    platform.pods.wait_until_empty()


def test_passwords_are_absent_from_pods_logs_database_and_store(
    platform, training_run, minio, postgres
):
    context = platform.storage
    contents = [
        str(platform.pods.observed_pods).encode(),
        *(file.read_bytes() for file in platform.server.home.rglob("*") if file.is_file()),
        *(
            str(context.database.fetch_rows(select(t))).encode()
            for t in tables.metadata.tables.values()
        ),
        *(context.store.read(entry.key) for entry in context.store.list("projects")),
    ]
    for password in (minio.password, postgres.password):
        assert not any(password.encode() in content for content in contents)


def test_doctor_checks_cluster(platform, monkeypatch):
    command = [Path(sys.executable).with_name("trainshed"), "doctor"]
    valid = subprocess.run(command, capture_output=True, text=True)
    assert valid.returncode == 0, valid.stdout + valid.stderr
    assert (
        "the job pod passes admission" in valid.stdout
        and "no node has an allocatable GPU" in valid.stdout
    )

    monkeypatch.setenv("TRAINSHED_POD_SECRET", "mistyped")
    invalid = subprocess.run(command, capture_output=True, text=True)
    assert invalid.returncode == 1 and "Secret 'mistyped'" in invalid.stdout
