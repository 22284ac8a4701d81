import re
from functools import partial

import pytest
from sqlalchemy import text

from tests.pipeline.harness import local_storage_only
from tests.pipeline.parcels import (
    ACCEPT_LEAKS,
    TWO_TARGETS,
    generate_parcels,
    read_rows,
    write_rows,
)
from tests.reporting.test_report import Page
from trainshed.common.errors import InputError
from trainshed.pipeline.garbage_collection import collect_garbage
from trainshed.pipeline.step_state import list_step_parts
from trainshed.results.overview import get_project_details, get_score_history


@pytest.fixture
def table_path(tmp_path):
    return tmp_path / "parcels.csv"


@pytest.fixture
def run_training(pipeline, table_path):
    return partial(
        pipeline.run_training,
        data=write_rows(table_path, generate_parcels(300)),
        label="size",
        accept=ACCEPT_LEAKS,
    )


def read_report(result, context):
    return Page(
        context.store.read(result.report.removeprefix(context.store.get_url()).lstrip("/")).decode()
    )


def test_each_target_is_scored_without_duplicate_view_rows(run_training, context, table_path):
    rows = generate_parcels(300)
    for row in rows[::3]:
        row["load"] = ""
    write_rows(table_path, rows)
    result = run_training(targets=TWO_TARGETS)
    [candidate] = result.candidates
    [(name, load)] = candidate.further_targets.items()
    assert (name, load.test.labels, candidate.test.labels) == (
        "load",
        ["heavy", "light"],
        ["large", "small"],
    )
    assert load.test.accuracy == candidate.test.accuracy == 1
    assert 0 < load.test.examples < candidate.test.examples == result.snapshot.counts["test"]
    assert any(re.match(r"load +mlp +100.00% +100.00%", line) for line in result.format_lines())

    views = ("leaderboard", "champions", "metric_history", "target_metrics", "class_metrics")
    counts = [len(context.database.fetch_rows(text(f"SELECT * FROM {view}"))) for view in views]
    assert counts == [1, 1, 2, 4, 8]
    project_details = get_project_details(context.database, "shapes")
    [leaderboard_row], [version] = project_details["leaderboard"], project_details["versions"]
    assert (leaderboard_row["test_log_loss"], version["test_score"]) == (candidate.test.log_loss, 1)
    assert [entry["target"] for entry in get_score_history(context.database, "shapes", 9)] == [
        "size"
    ]


@local_storage_only
def test_image_model_supports_second_target(pipeline, context, tmp_path):
    pipeline.add_images("ring")
    targets = [{"name": "shape"}, {"name": "round", "regroup": {"yes": ["disc", "ring"]}}]
    page = read_report(pipeline.run_training(targets=targets), context)
    assert "on shape" in page.text and page.text.count("Confusion matrix on test") == 2
    pipeline.run_prediction(pipeline.data / "ring", tmp_path / "out.csv")
    rows = read_rows(tmp_path / "out.csv")
    assert list(rows[0]) == [
        *("input", "label", "confidence", "disc", "ring", "square"),
        *("round.label", "round.confidence", "round.square", "round.yes", "review"),
    ]
    assert {(row["label"], row["round.label"]) for row in rows} == {("ring", "yes")}
    document = pipeline.read_champion_json()
    assert (document["target"], document["further_targets"][0]["name"]) == ("shape", "round")


def test_rows_are_predicted_in_order_with_columns_matched_by_name(
    run_training, pipeline, context, tmp_path
):
    run_training(targets=TWO_TARGETS)
    rows = generate_parcels(50, seed=1)
    rows[0] |= {"Noise": "", "depot": "new"}
    rows[20]["weight"] = "=heavy"
    columns = ["extra", "depot", "weight", "Noise", "length (cm)"]
    input_path = write_rows(tmp_path / "new.csv", rows, columns)
    result = pipeline.run_prediction(input_path, tmp_path / "out.csv", shard_size=16)
    assert len(list_step_parts(context, result.run, "predict")) == 4
    assert (result.prediction.inputs, result.prediction.unreadable) == (50, 1)
    assert not result.prediction.drift

    predictions = read_rows(tmp_path / "out.csv")
    assert [prediction["input"] for prediction in predictions] == [
        f"new.csv:{line}" for line in range(2, 52)
    ]
    unreadable, _ = predictions.pop(20), rows.pop(20)
    assert re.match(r"\(unreadable: .*weight", unreadable["label"]) and not unreadable["large"]
    assert [(prediction["label"], prediction["load.label"]) for prediction in predictions] == [
        (row["size"], row["load"]) for row in rows
    ]


@local_storage_only
def test_invalid_prediction_table_reports_cause(run_training, pipeline, table_path, tmp_path):
    run_training(ignore=["load"])
    rows, input_path, output_path = generate_parcels(5), tmp_path / "new.csv", tmp_path / "out.csv"
    columns = list(rows[0])
    for content, names, message in (
        (rows, [name for name in columns if name != "weight"], "'weight'"),
        ([], columns, "no rows"),
        ([row | {"weight": "heavy"} for row in rows], columns, "new.csv:2"),
    ):
        result = pipeline.run_prediction(write_rows(input_path, content, names), output_path)
        assert (result.status, result.is_input_error) == ("failed", True)
        assert message in result.error and not output_path.exists()
    assert "no table" in pipeline.run_prediction(pipeline.data, output_path).error
    with pytest.raises(InputError, match="is inside the input directory"):
        pipeline.run_prediction(tmp_path, input_path)
    with pytest.raises(InputError, match="would overwrite the input"):
        pipeline.run_prediction(table_path, table_path)


@local_storage_only
def test_shifted_rows_trigger_drift(run_training, pipeline, tmp_path):
    run_training(ignore=["load"])
    ambiguous_rows = [row | {"length (cm)": 0.5} for row in generate_parcels(100, seed=1)]
    input_path = write_rows(tmp_path / "new.csv", ambiguous_rows)
    assert pipeline.run_prediction(input_path, tmp_path / "out.csv").prediction.drift


@local_storage_only
def test_tabular_champion_is_scored_on_new_rows_and_survives_gc(
    run_training, pipeline, context, table_path, tmp_path
):
    run_training(targets=TWO_TARGETS)
    write_rows(table_path, generate_parcels(300) + generate_parcels(200, seed=1))
    result = run_training(targets=TWO_TARGETS)
    champion = result.gate.evidence["comparison"]["champion"]
    assert (champion["value"], champion["examples"]) == (1, result.snapshot.counts["test"])
    assert result.snapshot.counts["test"] > 60
    assert collect_garbage(context, "shapes", remove=True).entries_by_kind
    assert pipeline.run_prediction(table_path, tmp_path / "out.csv").status == "succeeded"
    assert run_training(targets=TWO_TARGETS, seed=1).status == "succeeded"


@local_storage_only
def test_changed_columns_or_targets_require_approval(run_training, table_path):
    def get_pending_reason(result):
        assert (result.status, result.gate.decision) == ("succeeded", "pending"), result.error
        return result.gate.reason

    run_training(ignore=["load", "Noise"])
    assert "differ in column 'Noise'" in get_pending_reason(run_training(ignore=["load"]))
    assert "differ in target 'load'" in get_pending_reason(run_training(targets=TWO_TARGETS))
    write_rows(table_path, generate_parcels(400), ["length (cm)", "Noise", "depot", "size"])
    assert "requires column 'weight'" in get_pending_reason(run_training())


@local_storage_only
def test_champion_gains_nothing_from_a_column_that_is_now_ignored(run_training):
    assert run_training(ignore=["load"]).candidates[0].test.accuracy == 1
    result = run_training(ignore=["load", "length (cm)"])
    assert result.gate.evidence["comparison"]["champion"]["value"] < 0.7
    assert "columns_changed" not in [finding.kind for finding in result.findings]


@local_storage_only
def test_tabular_report_shows_rows_and_column_importances(run_training, context, table_path):
    rows = [row | {"id": f"parcel-{index}"} for index, row in enumerate(generate_parcels(300))]
    for row in rows[::10]:
        row["size"] = {"small": "large", "large": "small"}[row["size"]]
    write_rows(table_path, rows)
    page = read_report(run_training(ignore=["load"]), context)
    assert not [tag for tag, _ in page.tags if tag == "img"]
    assert not re.search("Grad-CAM|Samples|mislabelled$|augmentation", page.text)
    ranking = re.findall(r"(?:number|text) (-?\d\.\d{4})", page.text)
    assert "Rise in log loss length (cm) number" in page.text
    assert float(ranking[0]) > 1 > 10 * float(ranking[1])
    assert "<b>east</b>" in page.text and "'id'" in page.text

    mistakes = page.text.partition("confident mistakes")[2].partition("Sample predictions")[0]
    mistake_rows = re.findall(r"parcels.csv:(\d+) \w+ [\d.]+% (\w+) (\S+)", mistakes)
    assert mistake_rows
    for line, label, length in mistake_rows:
        row = rows[int(line) - 2]
        assert (int(line) % 10, label, float(length)) == (2, row["size"], row["length (cm)"])
