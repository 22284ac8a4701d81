import shutil

import pytest

from tests.images import write_shapes
from tests.pipeline.harness import local_storage_only
from tests.pipeline.parcels import generate_parcels, write_rows
from tests.pipeline.test_evaluation import OTHER_SIZE, list_kinds, query_view, train_on_parcels
from trainshed.pipeline.evaluations.planning import plan_monitoring
from trainshed.pipeline.execution import run_pipeline
from trainshed.pipeline.garbage_collection import collect_garbage
from trainshed.results.findings import get_latest_findings


def monitor(pipeline, labels=None):
    run_id = plan_monitoring(pipeline.context, "shapes", labels and str(labels), origin="test")
    return run_pipeline(pipeline.context, run_id)


def predict_rows(pipeline, rows):
    columns = [name for name in rows[0] if name != "size"]
    inputs = write_rows(pipeline.directory / "new.csv", rows, columns)
    assert not pipeline.run_prediction(inputs, pipeline.directory / "out.csv").error


def invert_labels(rows, count):
    return [row | {"size": OTHER_SIZE[row["size"]]} for row in rows[:count]] + rows[count:]


def test_labels_accumulate_by_prediction_run_and_a_fall_is_announced_once(pipeline, tmp_path):
    train_on_parcels(pipeline)
    good, bad = generate_parcels(100, seed=1), invert_labels(generate_parcels(100, seed=2), 40)
    for rows in (good, bad):
        predict_rows(pipeline, rows)
    collect_garbage(pipeline.context, "shapes", remove=True)

    first = monitor(pipeline, write_rows(tmp_path / "labels.csv", good[::-2]))
    second = monitor(pipeline, write_rows(tmp_path / "labels.csv", bad + good[::2]))
    repeated = monitor(pipeline, tmp_path / "labels.csv")

    assert (first.monitoring.matched_count, first.findings) == (50, [])
    assert second.monitoring.is_fall_new and list_kinds(second) == ["production_score_fell"]
    assert "60.0%" in second.findings[0].message
    assert (repeated.monitoring.new_count, repeated.monitoring.is_fall_new) == (0, False)
    assert second.findings[0] in get_latest_findings(pipeline.context.database)["shapes"]
    assert query_view(
        pipeline, "SELECT version, examples, value, reported FROM production ORDER BY predicted_at"
    ) == [(1, 100, 1, 1), (1, 100, 0.6, 1)]

    corrected = monitor(pipeline, write_rows(tmp_path / "labels.csv", invert_labels(bad, 40)))
    assert (corrected.monitoring.new_count, corrected.findings) == (40, [])


@local_storage_only
def test_images_match_after_they_are_renamed_into_the_training_data(pipeline, tmp_path):
    pipeline.run_training()
    new = tmp_path / "new"
    write_shapes(new, ["disc", "square"], per_class=10, size=16, seed=5)
    for inputs in (new, pipeline.data):
        pipeline.run_prediction(inputs, tmp_path / "out.csv")
    for index, file in enumerate(sorted(new.glob("*/*"))):
        shutil.move(file, pipeline.data / "disc" / f"sorted-{index}{file.suffix}")

    result = monitor(pipeline)

    production, replayed = result.monitoring.scores
    assert (production.examples, production.value) == (20, 0.5)
    assert replayed.examples < 20 and "seen_examples" in list_kinds(result)


@local_storage_only
def test_labels_match_the_latest_prediction_of_their_id(pipeline, tmp_path):
    def add_ids(rows):
        return [row | {"parcel": f"P{index}"} for index, row in enumerate(rows)]

    train_on_parcels(pipeline, add_ids(generate_parcels(400)), id_column="parcel")
    for seed in (1, 2):
        predict_rows(pipeline, rows := add_ids(generate_parcels(50, seed)))

    labels = write_rows(tmp_path / "labels.csv", invert_labels(rows, 5), ["size", "parcel"])

    [score] = monitor(pipeline, labels).monitoring.scores
    assert (score.examples, score.value) == (50, pytest.approx(0.9))


@local_storage_only
def test_labels_that_match_nothing_are_reported(pipeline, tmp_path):
    train_on_parcels(pipeline)
    predict_rows(pipeline, generate_parcels(20, seed=1))
    rows = generate_parcels(20, seed=2)

    unmatched = monitor(pipeline, write_rows(tmp_path / "labels.csv", rows))
    incomplete = monitor(pipeline, write_rows(tmp_path / "labels.csv", rows, ["depot", "size"]))

    assert list_kinds(unmatched) == ["unmatched_labels"]
    assert incomplete.is_input_error and "has no column" in incomplete.error
