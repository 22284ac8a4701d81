import random
import shutil

import pytest
from sqlalchemy import text

from tests.pipeline.harness import local_storage_only
from trainshed.common.errors import InputError
from trainshed.pipeline.champion_scores import get_score_cache_key
from trainshed.pipeline.planning import plan_training
from trainshed.project.definition import create_one_off_project
from trainshed.project.overrides import Overrides
from trainshed.registry import champions
from trainshed.registry.versions import get_champion, list_versions

TWO_CANDIDATES = [{"recipe": "scratch"}, {"recipe": "augmented"}]


def get_version_statuses(context):
    return [version.status for version in list_versions(context, "shapes")]


def test_first_run_is_fully_recorded_and_promoted(pipeline, context):
    result = pipeline.run_training()
    [candidate] = result.candidates
    assert (result.status, result.gate.decision, result.gate.version) == (
        "succeeded",
        "promoted",
        1,
    )
    assert sum(result.snapshot.counts.values()) == 100
    half = result.snapshot.counts["test"] // 2
    assert candidate.test.confusion == [[half, 0], [0, half]]
    assert [(c.name, c.recall) for c in candidate.test.per_class] == [("disc", 1), ("square", 1)]
    assert [epoch.loss for epoch in candidate.epochs] == [0.5]
    assert "keras" in candidate.software["libraries"]
    assert result.report.endswith("report.html")
    views = ("leaderboard", "champions", "metric_history", "class_metrics")
    assert [len(context.database.fetch_rows(text(f"SELECT * FROM {view}"))) for view in views] == [
        1,
        1,
        2,
        4,
    ]


def test_only_changed_candidates_are_retrained(pipeline):
    first, second = pipeline.run_training(), pipeline.run_training()
    assert (second.status, second.gate.decision, second.report) == (
        "unchanged",
        "kept",
        first.report,
    )
    assert second.candidates[0].reused
    assert [
        candidate.reused
        for candidate in pipeline.run_training(candidates=TWO_CANDIDATES).candidates
    ] == [True, False]
    assert pipeline.trained_candidates == ["scratch", "augmented"]
    assert (
        pipeline.run_training(candidates=TWO_CANDIDATES, floors={"accuracy": 0.5}).status
        == "succeeded"
    )
    assert pipeline.trained_candidates == ["scratch", "augmented"]
    assert not pipeline.run_training(seed=1).candidates[0].reused
    assert not pipeline.run_training(seed=1, force=True).candidates[0].reused


@local_storage_only
def test_equal_model_is_rejected_and_new_class_is_promoted(pipeline, context):
    pipeline.run_training()
    assert pipeline.run_training(force=True).gate.decision == "kept"
    pipeline.add_images("ring")
    assert pipeline.run_training().gate.decision == "promoted"
    assert get_version_statuses(context) == ["retired", "rejected", "champion"]
    assert pipeline.read_champion_json()["classes"] == ["disc", "ring", "square"]


@local_storage_only
def test_shuffled_labels_do_not_replace_champion(pipeline):
    pipeline.run_training()
    files = sorted(pipeline.data.glob("*/*.png"))
    random.Random(0).shuffle(files)
    for index, file in enumerate(files):
        file.rename(pipeline.data / ("disc", "square")[index % 2] / f"moved-{index}.png")
    assert pipeline.run_training().gate.decision == "kept"
    assert pipeline.read_champion_json()["version"] == 1


def test_swapped_labels_require_approval_until_reverted(pipeline, context):
    def swap_labels():
        for old, new in (("disc", "x"), ("square", "disc"), ("x", "square")):
            (pipeline.data / old).rename(pipeline.data / new)

    pipeline.run_training()
    swap_labels()
    assert "changed label" in pipeline.run_training().gate.reason
    assert pipeline.run_training().gate.decision == "pending"
    swap_labels()
    assert pipeline.run_training().gate.reason == "The best candidate is the champion itself."
    assert get_version_statuses(context) == ["champion", "superseded"]


@local_storage_only
def test_changed_source_requires_approval(pipeline):
    pipeline.run_training()
    copied_data = shutil.copytree(pipeline.data, pipeline.directory / "elsewhere")
    gate = pipeline.run_training(data=str(copied_data), seed=1).gate
    assert (gate.decision, "another source" in gate.reason) == ("pending", True)


def test_new_challenger_supersedes_pending_version(pipeline, context):
    assert pipeline.run_training(approval=True).gate.decision == "pending"
    pipeline.run_training(approval=True, seed=1)
    with pytest.raises(InputError, match="superseded"):
        champions.promote_version(context, "shapes", 1, actor="me", reason="", only_pending=True)
    assert get_champion(context, "shapes") is None
    champions.promote_version(
        context, "shapes", 2, actor="me", reason="Looks right.", only_pending=True
    )
    assert pipeline.read_champion_json()["version"] == 2


def test_failed_candidate_is_reported_and_retried(pipeline):
    pipeline.failing_candidates = {"scratch"}
    result = pipeline.run_training(candidates=TWO_CANDIDATES)
    assert (result.status, result.winner) == ("succeeded", "augmented")
    assert "scratch failed: The loss is not finite." in result.format_lines()
    pipeline.failing_candidates = set()
    assert [
        candidate.reused
        for candidate in pipeline.run_training(candidates=TWO_CANDIDATES).candidates
    ] == [False, True]


@local_storage_only
def test_run_fails_if_all_candidates_fail(pipeline):
    pipeline.failing_candidates = {"scratch", "augmented"}
    result = pipeline.run_training(candidates=TWO_CANDIDATES)
    assert (result.status, result.error, result.gate) == ("failed", "The loss is not finite.", None)


@local_storage_only
def test_invalid_input_fails_before_training(pipeline):
    result = pipeline.run_training(min_recall={"disk": 0.9})
    assert (result.status, result.is_input_error, pipeline.trained_candidates) == (
        "failed",
        True,
        [],
    )
    assert "disk" in result.error


def test_corrupt_champion_fails_run_and_can_be_replaced(pipeline, context):
    pipeline.run_training()
    key = f"{get_champion(context, 'shapes').lineage.folder}/model.keras"
    context.store.write(key, b"rot")
    result = pipeline.run_training(seed=1)
    assert (result.status, result.gate.decision) == ("failed", "pending")
    assert "is damaged" in result.error
    champions.promote_version(context, "shapes", 2, actor="me", reason="")
    assert pipeline.run_training(seed=1).status == "succeeded"


@local_storage_only
def test_report_failure_preserves_model(pipeline, monkeypatch):
    monkeypatch.setattr("trainshed.reporting.render_report", lambda *_: 1 / 0)
    result = pipeline.run_training()
    assert (result.status, result.report, pipeline.read_champion_json()["version"]) == (
        "succeeded",
        None,
        1,
    )


def test_one_off_run_rejects_reserved_name_and_disallowed_location(pipeline, context):
    pipeline.plan_run()
    with pytest.raises(InputError, match="belongs to a project file"):
        plan_training(
            context,
            create_one_off_project("shapes", str(pipeline.data)),
            Overrides(),
            origin="a",
            is_one_off=True,
        )
    with pytest.raises(InputError, match="outside the locations"):
        plan_training(
            context,
            create_one_off_project("x", str(pipeline.directory)),
            Overrides(),
            origin="b",
            allowed_locations=[str(pipeline.data)],
        )


def test_corrupt_model_is_retrained(pipeline, context):
    assert pipeline.run_training(floors={"log_loss": 0}).gate.decision == "kept"
    context.store.write(f"{list_versions(context, 'shapes')[0].lineage.folder}/model.keras", b"rot")
    result = pipeline.run_training()
    assert (result.gate.decision, result.candidates[0].reused) == ("promoted", False)


def test_corrupt_score_cache_and_stray_file_are_ignored(pipeline, context):
    pipeline.run_training()
    context.store.write(get_score_cache_key(get_champion(context, "shapes")), b"PK\x03\x04rot")
    context.store.write("projects/shapes/history/.DS_Store", b"")
    assert pipeline.run_training(seed=1).status == "succeeded"


def test_reused_model_adds_no_version_and_respects_manual_decision(pipeline, context):
    def run_gate():
        return pipeline.run_training(candidates=TWO_CANDIDATES, approval=True).gate

    pipeline.failing_candidates = {"augmented"}  # prevents the `unchanged` status
    pipeline.run_training(candidates=TWO_CANDIDATES)
    pipeline.add_images("ring")
    assert [(verdict.decision, verdict.version) for verdict in (run_gate(), run_gate())] == [
        ("pending", 2)
    ] * 2
    champions.reject_version(context, "shapes", 2, actor="me", reason="")
    assert "a user rejected" in run_gate().reason
    for is_retry in (False, True):
        champions.promote_version(
            context, "shapes", 2, actor="me", reason="", only_pending=is_retry
        )
    champions.promote_version(context, "shapes", 1, actor="me", reason="")
    assert pipeline.run_training(candidates=TWO_CANDIDATES).gate.decision == "kept"
    assert pipeline.run_training(seed=1).gate.decision == "pending"
    assert get_version_statuses(context) == ["champion", "retired", "pending"]
