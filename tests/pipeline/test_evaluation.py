import shutil
from dataclasses import replace

import pytest
from PIL import Image
from sqlalchemy import text

from tests.images import write_shapes
from tests.pipeline.harness import local_storage_only
from tests.pipeline.parcels import ACCEPT_LEAKS, TWO_TARGETS, generate_parcels, write_rows
from trainshed.common.errors import InputError, TrainshedError
from trainshed.pipeline.evaluations.planning import plan_evaluation
from trainshed.pipeline.evaluations.scored_model import ScoredModel
from trainshed.pipeline.evaluations.seen_examples import SEEN_FILE
from trainshed.pipeline.execution import run_pipeline
from trainshed.registry.versions import get_version
from trainshed.results.evaluations import list_evaluations

OTHER_SIZE = {"small": "large", "large": "small"}


def evaluate(pipeline, source, **options):
    run_id = plan_evaluation(pipeline.context, "shapes", str(source), origin="test", **options)
    return run_pipeline(pipeline.context, run_id)


def list_kinds(result):
    return [finding.kind for finding in result.findings]


def train_on_parcels(pipeline, rows=None, **config):
    data = write_rows(pipeline.directory / "parcels.csv", rows or generate_parcels(400))
    return pipeline.run_training(data=data, label="size", accept=ACCEPT_LEAKS, **config)


def write_audit_rows(pipeline, row_count=300):
    """Write new rows whose labels are all wrong for the depot `north`."""
    rows = [
        row | {"size": OTHER_SIZE[row["size"]]} if row["depot"] == "north" else row
        for row in generate_parcels(row_count, seed=1)
    ]
    return write_rows(pipeline.directory / "audit.csv", rows)


def query_view(pipeline, query):
    return [tuple(row) for row in pipeline.context.database.fetch_rows(text(query))]


@local_storage_only
@pytest.mark.parametrize("is_table", [False, True])
def test_training_source_reproduces_the_test_score(pipeline, is_table):
    trained = train_on_parcels(pipeline) if is_table else pipeline.run_training()
    counts = trained.snapshot.counts

    result = evaluate(pipeline, trained.snapshot.source)

    evaluation, test_scores = result.evaluation, trained.candidates[0].test
    assert evaluation.seen_count == counts["train"] + counts["validation"]
    assert evaluation.example_count == counts["test"]
    assert evaluation.scores.confusion == test_scores.confusion
    assert evaluation.scores.metric_values == pytest.approx(test_scores.metric_values)
    assert evaluation.intervals["accuracy"] == evaluation.reported
    assert list_kinds(result) == ["seen_examples"]


def test_slices_locate_a_fall_and_reach_the_view(pipeline):
    train_on_parcels(pipeline)

    result = evaluate(pipeline, write_audit_rows(pipeline), slice_columns=["depot", "weight"])

    slices = result.evaluation.slices
    assert {item.value: (item.example_count, item.scores.accuracy) for item in slices[:3]} == {
        "north": (100, 0),
        "süd": (100, 1),
        "<b>east</b>": (100, 1),
    }
    assert [item.example_count for item in slices[3:]] == [60] * 5
    assert list_kinds(result) == ["score_below_reported"]
    assert "accuracy 66.7% (61.1% to 71.8%) on 300 examples" in "".join(result.format_lines())
    assert query_view(
        pipeline,
        "SELECT version, slice_value, examples, value FROM evaluations"
        " WHERE metric = 'accuracy' AND (slice_column IS NULL OR slice_value = 'north')"
        " ORDER BY examples",
    ) == [(1, "north", 100, 0), (1, None, 300, pytest.approx(2 / 3))]


@local_storage_only
def test_reencoded_training_images_are_left_out_and_manifest_columns_are_slices(pipeline, tmp_path):
    pipeline.run_training()
    audit = tmp_path / "audit"
    write_shapes(audit, ["disc", "square"], per_class=10, size=16, seed=5)
    rows = [
        {"path": file.relative_to(audit), "kind": file.parent.name, "line": f"L{index % 2}"}
        for index, file in enumerate(sorted(audit.glob("*/*")))
    ]
    for index, file in enumerate(sorted(pipeline.data.glob("disc/*"))):
        Image.open(file).save(audit / f"{index}.bmp")
        rows.append({"path": f"{index}.bmp", "kind": "disc", "line": "copies"})
    manifest = write_rows(audit / "labels.csv", rows)

    evaluation = evaluate(pipeline, manifest, label="kind", slice_columns=["line"]).evaluation

    assert evaluation.seen_count >= 40
    assert {item.value: item.example_count for item in evaluation.slices} == {
        "L0": 10,
        "L1": 10,
        "copies": 50 - evaluation.seen_count,
    }


@local_storage_only
def test_comparison_is_paired_and_leaves_out_what_either_version_saw(pipeline):
    train_on_parcels(pipeline)
    rows = generate_parcels(400) + [
        row | {"size": OTHER_SIZE[row["size"]]} for row in generate_parcels(1600, seed=2)
    ]
    second = train_on_parcels(pipeline, rows)

    evaluation = evaluate(pipeline, second.snapshot.source, version=1, against=2).evaluation

    comparison = evaluation.comparison
    assert evaluation.example_count == second.snapshot.counts["test"]
    assert comparison.champion.value == second.candidates[0].test.accuracy
    assert comparison.difference.value == pytest.approx(
        evaluation.scores.accuracy - comparison.champion.value
    )
    assert comparison.difference.high < 0


@local_storage_only
def test_further_target_and_faulty_rows(pipeline, tmp_path):
    train_on_parcels(pipeline, targets=TWO_TARGETS)
    rows = generate_parcels(50, seed=1)
    rows[0]["load"], rows[1]["load"], rows[2]["weight"] = "", "medium", "heavy"
    source = write_rows(tmp_path / "a.csv", rows, [name for name in rows[0] if name != "size"])

    result = evaluate(pipeline, source, target="load")

    assert (result.evaluation.target, result.evaluation.example_count) == ("load", 48)
    assert result.evaluation.scores.accuracy == 47 / 48
    assert list_kinds(result) == ["skipped_inputs", "unknown_label", "unreadable_inputs"]


@local_storage_only
def test_shared_groups_are_scored_and_reported(pipeline, tmp_path):
    def add_senders(rows, start):
        return [row | {"sender": f"s{start + i // 4}"} for i, row in enumerate(rows)]

    train_on_parcels(pipeline, add_senders(generate_parcels(400), 0), group="sender")
    source = write_rows(tmp_path / "a.csv", add_senders(generate_parcels(200, seed=1), 75))

    result = evaluate(pipeline, source)

    assert (result.evaluation.example_count, list_kinds(result)) == (200, ["shared_groups"])


@local_storage_only
def test_meaningless_evaluations_are_input_errors(pipeline, tmp_path):
    trained = pipeline.run_training()
    seen = tmp_path / "seen" / "disc"
    seen.mkdir(parents=True)
    with open(trained.snapshot.index) as index:  # noqa: PTH123
        shutil.copy(pipeline.data / next(r for r in index if "train" in r).split(",")[0], seen)
    write_shapes(tmp_path / "renamed", ["disc"], per_class=2, size=16, seed=5)
    (tmp_path / "renamed/disc").rename(tmp_path / "renamed/circle")
    cases = [
        (seen.parent, {}, "that version 1 trained or validated on, so a score would be"),
        (tmp_path / "renamed", {}, "are circle, but version 1 predicts disc, square"),
        (seen, {}, "has no labelled images"),
        (write_audit_rows(pipeline), {}, "takes images, but"),
        (pipeline.data, {"slice_columns": ["site"]}, "Cannot slice by 'site'"),
    ]
    for source, options, message in cases:
        result = evaluate(pipeline, source, **options)
        assert result.is_input_error and message in result.error
    for options, message in [
        ({"against": 1}, "compared with itself"),
        ({"target": "colour"}, "targets of version 1 are label, not 'colour'"),
        ({"allowed_locations": [str(seen)]}, "outside the locations"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(pipeline, pipeline.data, **options)


@local_storage_only
def test_audit_scores_each_challenger_and_holds_a_worse_one(pipeline, tmp_path):
    audit = write_rows(tmp_path / "audit.csv", generate_parcels(100, seed=1))
    first = train_on_parcels(pipeline, audit={"data": audit, "by": ["depot"]})
    relabelled = [row | {"size": OTHER_SIZE[row["size"]]} for row in generate_parcels(1600, seed=2)]

    second = train_on_parcels(pipeline, generate_parcels(400) + relabelled, audit=audit)

    assert (first.gate.decision, len(first.evaluation.slices)) == ("promoted", 3)
    assert second.gate.decision == "pending" and "audit_worse" in list_kinds(second)
    assert [
        (item["version"], item["score"].value)
        for item in list_evaluations(pipeline.context.database, "shapes", 5)
    ] == [(2, 0), (1, 1)]


@local_storage_only
def test_missing_audit_source_blocks_promotion_until_it_exists(pipeline, tmp_path):
    audit = tmp_path / "audit.csv"
    result = train_on_parcels(pipeline, audit=str(audit))
    assert (result.gate.decision, list_kinds(result)) == ("pending", ["audit_failed"])
    assert result.is_input_error and "does not exist" in result.error

    write_rows(audit, generate_parcels(100, seed=1))

    assert train_on_parcels(pipeline, audit=str(audit)).gate.decision == "promoted"


@local_storage_only
def test_unreachable_audit_source_leaves_the_version_pending(pipeline, monkeypatch):
    def fail_to_connect(*_):
        raise TrainshedError("The server is unreachable.")

    monkeypatch.setattr("trainshed.modalities.labelled_sources.resolve_source", fail_to_connect)
    result = train_on_parcels(pipeline, audit=write_audit_rows(pipeline))
    assert (result.gate.decision, list_kinds(result)) == ("pending", ["audit_failed"])


@local_storage_only
def test_changed_audit_source_is_scored_again_without_training(pipeline, tmp_path):
    audit = write_rows(tmp_path / "audit.csv", generate_parcels(100, seed=1))
    data = write_rows(tmp_path / "parcels.csv", generate_parcels(400))
    config = {"data": data, "label": "size", "accept": ACCEPT_LEAKS, "audit": audit}
    pipeline.run_training(**config)
    assert pipeline.run_training(**config).status == "unchanged"

    write_rows(tmp_path / "audit.csv", generate_parcels(150, seed=3))
    result = pipeline.run_training(**config)

    assert result.evaluation.example_count == 150
    assert all(candidate.reused for candidate in result.candidates)


@local_storage_only
def test_lost_test_predictions_or_seen_examples_do_not_stop_scoring(pipeline, context):
    train_on_parcels(pipeline)
    model = ScoredModel.from_version(context.store, get_version(context, "shapes"))
    context.store.delete(f"{model.prefix}/test.npz")

    evaluation = evaluate(pipeline, write_audit_rows(pipeline)).evaluation

    assert (evaluation.example_count, evaluation.reported) == (300, None)
    imported = replace(model, sha256={**model.sha256, SEEN_FILE: "0" * 64})
    assert not imported.get_unseen_test_mask(model.snapshot).any()
