import numpy as np
import pytest

from tests.maintenance.backups import Backup
from tests.maintenance.growing_project import PREFIX
from tests.pipeline.harness import local_storage_only
from trainshed.common.errors import InputError
from trainshed.database.context import StorageContext
from trainshed.maintenance.deletion import delete_project
from trainshed.maintenance.recovery import find_faults, repair_faults
from trainshed.pipeline.execution import run_job
from trainshed.pipeline.garbage_collection import collect_garbage
from trainshed.recipes.embeddings import EmbeddingCache
from trainshed.registry import champions
from trainshed.registry.versions import get_version, list_versions
from trainshed.results.run_request import get_run_row
from trainshed.storage import open_store

both_modalities = pytest.mark.parametrize("project", ["table", "images"], indirect=True)


def get_statuses(context):
    return [version.status for version in list_versions(context, "shapes")]


def assert_operations_refused(project, message):
    context, before = project.context, Backup(project.context)
    for operation in (
        lambda: project.run_week(2),
        lambda: champions.publish_champion(context, "shapes"),
        lambda: champions.roll_back_champion(context, "shapes", actor="me", reason=""),
        lambda: collect_garbage(context, "shapes", remove=True),
    ):
        with pytest.raises(InputError, match=message):
            operation()
    assert any(fault.repair for fault in find_faults(context, "shapes"))
    assert vars(Backup(context)) == vars(before)


def test_older_store_is_refused_then_recovered_with_previous_champion(project, context):
    assert not list(find_faults(context, "shapes"))
    project.backups[0].restore_store()
    assert_operations_refused(project, "missing from the store.*trainshed recover shapes")
    project.recover()
    assert (get_statuses(context), project.get_published_version()) == (["champion", "lost"], 1)
    assert project.run_week(2).gate.decision == "promoted"
    assert champions.roll_back_champion(context, "shapes", actor="me", reason="") == 1

    versions = list_versions(context, "shapes")
    project.backups[0].restore_database()
    assert_operations_refused(project, "missing from the database.*trainshed recover shapes")
    project.recover()
    assert list_versions(context, "shapes") == versions


@local_storage_only
def test_step_checks_consistency(project, context):
    run_id = project.plan_week(3)
    project.backups[0].restore_store()
    with pytest.raises(InputError, match="missing from the store"):
        run_job(context, "snapshot", run_id)


@local_storage_only
def test_run_in_progress_at_database_backup_is_closed(project, context):
    run_id, backup = project.plan_week(3), Backup(context)
    project.run_week(3)
    backup.restore_database()
    project.recover()
    assert get_run_row(context, run_id).status == "failed"


@local_storage_only
def test_wrong_store_is_not_recorded_as_loss(project, context, tmp_path):
    wrong_context = StorageContext(open_store(str(tmp_path / "other")), context.database)
    with pytest.raises(InputError, match="Correct TRAINSHED_STORE"):
        list(repair_faults(wrong_context, "shapes"))
    assert get_statuses(context) == ["retired", "champion"]


@local_storage_only
def test_champion_json_is_removed_if_every_model_is_lost(project, context):
    models = {
        version.lineage.model_key: context.store.read(version.lineage.model_key)
        for version in list_versions(context, "shapes")
    }
    for key in models:
        context.store.write(key, b"")
    project.recover()
    assert not context.store.exists(f"{PREFIX}champion.json")
    assert project.run_week(2).gate.decision == "promoted"
    for key, content in models.items():
        context.store.write(key, content)
    champions.promote_version(context, "shapes", 2, actor="me", reason="Found a backup.")
    assert project.get_published_version() == 2


@local_storage_only
@pytest.mark.parametrize(("sequence", "champion"), [(1, 2), (2, 1)])
def test_event_lost_with_the_database_is_skipped(project, context, sequence, champion):
    delete_project(context, "shapes")
    project.backups[1].restore_store()
    context.store.write(f"{PREFIX}history/{sequence:06}.json", b"{")
    project.recover()
    assert project.get_published_version() == champion
    assert project.run_week(3).gate.version == 3


@local_storage_only
def test_lost_champion_snapshot_is_rebuilt_or_requires_approval(project, context):
    snapshot_id = get_version(context, "shapes").lineage.snapshot
    values = project.read_json(f"data/snapshots/{snapshot_id}/snapshot.json")["values"]
    context.store.delete(key := f"{PREFIX}data/blobs/{values}")
    assert project.run_week(2).status == "unchanged"
    assert not list(find_faults(context, "shapes"))
    context.store.delete(key)
    gate = project.run_week(3).gate
    assert (gate.decision, "lost its snapshot" in gate.reason) == ("pending", True)


@local_storage_only
@both_modalities
def test_lost_ledger_is_rebuilt_with_the_same_splits(project, context):
    expected = project.read_splits(project.run_week(2, is_doubled=True))
    project.backups[1].restore()
    state = project.read_json("data/ledger/00000002.json")["state"]
    context.store.write(f"{PREFIX}data/blobs/{state}", b"damaged")
    result = project.run_week(2, is_doubled=True)
    assert project.read_splits(result) == expected
    assert "ledger_rebuilt" in [finding.kind for finding in result.findings]


@local_storage_only
def test_reassigned_splits_block_promotion(project, context):
    for key in ("00000001", "00000002"):
        context.store.write(f"{PREFIX}data/ledger/{key}.json", b"")
    result = project.run_week(3)
    assert result.gate.decision == "pending"
    assert "splits_lost" in [finding.kind for finding in result.findings]


@local_storage_only
def test_champion_without_test_predictions_is_still_used(project, context, tmp_path):
    context.store.delete_directory(f"{PREFIX}scores")
    context.store.delete(f"{get_version(context, 'shapes').lineage.folder}/test.npz")
    assert [fault.repair for fault in project.recover()] == [None]
    result = project.pipeline.run_prediction(tmp_path / "source.csv", tmp_path / "labels.csv")
    assert [finding.kind for finding in result.findings] == ["drift_not_checked"]
    assert project.run_week(3).gate.decision == "promoted"


@local_storage_only
def test_lost_policy_is_rewritten_with_its_class_costs(project, context):
    project.run_week(2, class_costs={"ring": 3})
    expected = Backup(context).files
    for damage in (context.store.delete, lambda key: context.store.write(key, b"{")):
        damage(f"{PREFIX}policy.json")
        assert len(list(find_faults(context, "shapes"))) == 1
        project.recover()
        assert Backup(context).files == expected


@local_storage_only
def test_embeddings_with_a_changed_value_are_removed(context):
    cache = EmbeddingCache(context.store, "projects/shapes/embeddings/backbone/pooled-fast")
    ids, values = np.array(["a", "b"]), np.full((2, 64), 1.5, np.float16)
    cache.add(ids, values)
    assert not any(find_faults(context, "shapes"))
    np.testing.assert_array_equal(cache.get_rows(ids)[:], values)

    ((name, _),) = cache.find_shards(ids)
    content = context.store.read(f"{name}.npy")
    context.store.write(f"{name}.npy", content.replace(values[0, 0].tobytes(), bytes(2), 1))
    assert len(list(repair_faults(context, "shapes"))) == 1
    assert cache.find_missing_indices(ids).tolist() == [0, 1]
