import hashlib
import shutil
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text, update

from tests.pipeline.harness import local_storage_only
from trainshed.common.errors import InputError, TrainshedError
from trainshed.database.connection import Database
from trainshed.database.context import StorageContext
from trainshed.database.tables import get_utc_now, runs, steps
from trainshed.evaluation.decision import decide_promotion
from trainshed.pipeline.attempts import begin_step
from trainshed.pipeline.completion import finish_run
from trainshed.pipeline.execution import run_job, run_pipeline
from trainshed.pipeline.garbage_collection import collect_garbage
from trainshed.pipeline.planning import plan_training
from trainshed.pipeline.steps import judge
from trainshed.project.definition import create_one_off_project
from trainshed.project.overrides import Overrides
from trainshed.registry import champions, journal
from trainshed.registry.versions import get_champion, list_versions
from trainshed.results.overview import get_project_details
from trainshed.storage import open_store
from trainshed.storage.base import compute_file_sha256
from trainshed_cli.status import status


def open_other_database(context, file):
    records = Database(f"sqlite:///{file}")
    records.ensure_schema()
    return StorageContext(context.store, records)


def raise_interrupt(*_, **__):
    raise KeyboardInterrupt


def get_store_revisions(store):
    return {entry.key: entry.revision for entry in store.list()}


def test_champion_json_records_model_path_and_hash(pipeline, context):
    pipeline.run_training()
    document = pipeline.read_champion_json()
    file = document["files"]["model.keras"]
    content = context.store.read(f"projects/shapes/{file['path']}")
    assert hashlib.sha256(content).hexdigest() == file["sha256"]
    assert (document["format"], document["input"]["shape"]) == (1, [16, 16, 3])


def test_rollback_is_recorded_and_next_promotion_requires_approval(pipeline, context):
    pipeline.run_training()
    with pytest.raises(InputError, match="no earlier champion"):
        champions.roll_back_champion(context, "shapes", actor="me", reason="")
    pipeline.add_images("ring")
    pipeline.run_training()
    assert (
        champions.roll_back_champion(context, "shapes", actor="me", reason="Rings are noise.") == 1
    )
    event = get_project_details(context.database, "shapes")["history"][0]
    assert (event["action"], event["who"], event["why"]) == (
        "rolled_back",
        "me",
        "Rings are noise.",
    )
    assert pipeline.run_training().status == "unchanged"
    verdict = pipeline.run_training(seed=1).gate
    assert (verdict.decision, "rolled back" in verdict.reason) == ("pending", True)
    assert pipeline.read_champion_json()["version"] == 1


def test_concurrent_run_is_rejudged_against_new_champion(pipeline, context, monkeypatch):
    pipeline.run_training()
    pipeline.add_images("ring")
    slow_run, concurrent_runs, decide = (
        pipeline.plan_run(),
        [pipeline.plan_run(seed=1)],
        decide_promotion,
    )

    def decide_after_concurrent_run(*arguments, **options):
        verdict = decide(*arguments, **options)
        if concurrent_runs:
            assert verdict.decision == "promoted"
            assert run_pipeline(context, concurrent_runs.pop()).gate.decision == "promoted"
        return verdict

    monkeypatch.setattr(judge, "decide_promotion", decide_after_concurrent_run)
    assert run_pipeline(context, slow_run).gate.decision == "kept"
    assert pipeline.read_champion_json()["version"] == 2


def test_champion_json_is_republished_after_crash(pipeline, context, monkeypatch):
    pipeline.run_training()
    pipeline.add_images("ring")
    crashed = pipeline.plan_run()
    for step, part in (("snapshot", ""), ("train", "scratch"), ("score", "")):
        run_job(context, step, crashed, part)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("trainshed.pipeline.steps.judge.publish_champion", raise_interrupt)
        run_job(context, "judge", crashed)
    assert (get_champion(context, "shapes").number, pipeline.read_champion_json()["version"]) == (
        2,
        1,
    )
    assert pipeline.run_training().status == "unchanged"
    assert pipeline.read_champion_json()["version"] == 2


def test_judge_retry_does_not_record_second_verdict(pipeline, context, monkeypatch):
    run_id = pipeline.plan_run()
    run_job(context, "snapshot", run_id)
    run_job(context, "train", run_id, "scratch")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("trainshed.reporting.render_report", raise_interrupt)
        run_job(context, "judge", run_id)
    assert pipeline.read_champion_json()["version"] == 1
    assert run_pipeline(context, run_id).gate.decision == "promoted"
    assert len(list_versions(context, "shapes")) == 1


def test_stale_database_is_rejected_until_recovered(pipeline, context, tmp_path):
    pipeline.run_training()
    older = open_other_database(context, tmp_path / "older.db")
    journal.recover_history(older, "shapes")
    pipeline.add_images("ring")
    latest, before = pipeline.run_training(), get_store_revisions(context.store)
    for stale in (older, open_other_database(context, tmp_path / "empty.db")):
        pipeline.context = stale
        with pytest.raises(InputError, match="trainshed recover shapes"):
            pipeline.run_training()
        assert get_store_revisions(context.store) == before
        journal.recover_history(stale, "shapes")
        assert list_versions(stale, "shapes") == list_versions(context, "shapes")
        with pytest.raises(InputError, match="belongs to a project file"):
            plan_training(
                stale,
                create_one_off_project("shapes", "photos"),
                Overrides(),
                origin="a",
                is_one_off=True,
            )
    result = pipeline.run_training()
    assert (result.snapshot.id, result.gate.decision, result.gate.version) == (
        latest.snapshot.id,
        "kept",
        3,
    )
    assert champions.roll_back_champion(pipeline.context, "shapes", actor="me", reason="") == 1


@local_storage_only
def test_database_of_another_store_is_rejected(pipeline, context, tmp_path):
    pipeline.run_training()
    pipeline.context = open_other_database(
        StorageContext(open_store(str(tmp_path / "other")), context.database), tmp_path / "other.db"
    )
    pipeline.run_training()
    pipeline.context = StorageContext(context.store, pipeline.context.database)
    with pytest.raises(InputError, match="different histories"):
        pipeline.run_training()


def test_any_history_has_one_champion_matching_store(pipeline, context, tmp_path):
    for seed in range(3):
        pipeline.run_training(seed=seed)
    champion_stack = [1]

    @settings(max_examples=15, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.sampled_from([1, 2, 3, "back"]), max_size=3))
    def apply_actions(actions):
        for action in actions:
            if action != "back":
                champions.promote_version(context, "shapes", action, actor="me", reason="")
                champion_stack.extend([action] * (action != champion_stack[-1]))
            elif len(champion_stack) > 1:
                champions.roll_back_champion(context, "shapes", actor="me", reason="")
                champion_stack.pop()
        champion_numbers = [
            v.number for v in list_versions(context, "shapes") if v.status == "champion"
        ]
        assert champion_numbers == [pipeline.read_champion_json()["version"]] == champion_stack[-1:]

    apply_actions()
    recovered = open_other_database(context, tmp_path / "recovered.db")
    journal.recover_history(recovered, "shapes")
    assert list_versions(recovered, "shapes") == list_versions(context, "shapes")


def test_gc_removes_unused_models_and_retains_champions(pipeline, context):
    pipeline.run_training()
    pipeline.run_training(seed=1)
    pipeline.add_images("ring")
    pipeline.run_training()
    shutil.rmtree(pipeline.data / "ring")
    pipeline.add_images("triangle")
    assert pipeline.run_training().gate.decision == "pending"
    before = get_store_revisions(context.store)

    active_run_id = pipeline.plan_run()
    assert collect_garbage(context, "shapes", remove=True).active_run_id == active_run_id
    finish_run(context, active_run_id)
    dry_run = collect_garbage(context, "shapes", remove=False)
    assert get_store_revisions(context.store) == before
    assert collect_garbage(context, "shapes", remove=True) == dry_run
    deleted_keys = before.keys() - get_store_revisions(context.store).keys()
    assert deleted_keys == {
        entry.key for entries in dry_run.entries_by_kind.values() for entry in entries
    }
    assert sum(key.endswith("model.keras") for key in deleted_keys) == 1

    with pytest.raises(InputError, match="no longer at"):
        champions.promote_version(context, "shapes", 2, actor="me", reason="")
    assert pipeline.run_training().status == "unchanged"
    champions.promote_version(context, "shapes", 4, actor="me", reason="")
    assert [
        champions.roll_back_champion(context, "shapes", actor="me", reason="") for _ in range(2)
    ] == [3, 1]
    assert pipeline.run_training(seed=1).status == "succeeded"


def test_gc_closes_abandoned_run_without_counting_idle_time(pipeline, context):
    run_id = pipeline.plan_run()
    context.store.write(f"projects/shapes/runs/{run_id}/checkpoints/1", b"weights")
    with context.database.transaction() as connection:
        begin_step(connection, run_id, "snapshot", "")
        for table in (runs, steps):
            connection.execute(update(table).values(started_at=get_utc_now() - timedelta(days=15)))
    dry_run = collect_garbage(context, "shapes", remove=False)
    assert dry_run.entries_by_kind and collect_garbage(context, "shapes", remove=True) == dry_run
    [cost] = context.database.fetch_rows(text("SELECT * FROM run_costs"))
    assert (cost.status, round(cost.cpu_hours)) == ("failed", 0)


@pytest.mark.parametrize("data_changes", [False, True])
@local_storage_only
def test_champion_with_other_image_size_is_promoted_during_run(pipeline, context, data_changes):
    pipeline.run_training()
    pipeline.run_training(candidates=[{"recipe": "scratch", "image_size": 8}])
    pipeline.add_images("disc", "square", seed=1)
    run_id = pipeline.plan_run()
    run_job(context, "snapshot", run_id)
    champions.promote_version(context, "shapes", 2, actor="me", reason="")
    if data_changes:
        pipeline.add_images("disc", seed=2)
    result = run_pipeline(context, run_id)
    assert result.status == "succeeded"
    if data_changes:
        assert (result.gate.decision, "different image size" in result.gate.reason) == (
            "pending",
            True,
        )
    else:
        compared = result.gate.evidence["comparison"]["champion"]["examples"]
        assert compared == result.snapshot.counts["test"]


@local_storage_only
def test_step_hashes_model_file_once(pipeline, context, monkeypatch):
    pipeline.run_training()
    pipeline.add_images("disc", "square", seed=1)
    run_id, hashed = pipeline.plan_run(), []
    run_job(context, "snapshot", run_id)
    run_job(context, "train", run_id, "scratch")
    monkeypatch.setattr(
        "trainshed.storage.base.compute_file_sha256",
        lambda file: hashed.append(file.name) or compute_file_sha256(file),
    )
    for step in ("score", "judge"):
        hashed.clear()
        run_job(context, step, run_id)
        assert hashed.count("model.keras") == 1


def test_status_shows_selection_metric(pipeline, context, tmp_path, monkeypatch, capsys):
    def get_status_output(storage_context):
        monkeypatch.setattr("trainshed_cli.status.open_storage_context", lambda: storage_context)
        status("shapes")
        return capsys.readouterr().out

    loss = f"{pipeline.run_training(metric='log_loss').candidates[0].test.log_loss:.4f}"
    output = get_status_output(context)
    assert (
        output.count("test log loss") == 3 <= output.count(loss) and "test accuracy" not in output
    )
    pipeline.run_training(metric="accuracy")
    assert f"{loss} log loss" in get_status_output(
        context
    ) and "100.00% accuracy" in get_status_output(context)
    recovered = open_other_database(context, tmp_path / "recovered.db")
    journal.recover_history(recovered, "shapes")
    assert "test accuracy" in get_status_output(recovered)


@local_storage_only
def test_rollback_changes_nothing_if_the_store_cannot_be_written(pipeline, context):
    for seed in range(2):
        pipeline.run_training(seed=seed)
    champions.promote_version(context, "shapes", 2, actor="me", reason="")
    (obstacle := context.store.root / champions.WRITE_TEST_KEY).mkdir()  # also blocks root

    with pytest.raises(TrainshedError, match="Nothing was changed"):
        champions.roll_back_champion(context, "shapes", actor="me", reason="")
    assert get_champion(context, "shapes").number == pipeline.read_champion_json()["version"] == 2

    obstacle.rmdir()
    assert champions.roll_back_champion(context, "shapes", actor="me", reason="") == 1
