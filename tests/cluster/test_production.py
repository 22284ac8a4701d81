"""The DAGs that follow a promotion, and the other problem types, with a scheduler and pods."""

import csv
import io

import numpy as np
import pytest

from trainshed.registry.versions import get_champion
from trainshed.storage import open_store

pytestmark = pytest.mark.cluster


def write_parcels(platform, name, seed, get_label):
    """Write 400 rows, labelled by `get_label(length, width)`; return their location."""
    sides = np.random.default_rng(seed).uniform(0, 10, (400, 2)).round(3)
    rows = "".join(f"{length},{width},{get_label(length, width)}\n" for length, width in sides)
    open_store(platform.bucket).write(name, f"length,width,label\n{rows}".encode())
    return f"{platform.bucket}/{name}"


def read_output(platform, name):
    return list(csv.DictReader(io.StringIO(open_store(platform.bucket).read(name).decode())))


def run_dag(platform, dag_id, **form):
    return platform.get_run_result(platform.airflow.trigger_dag(dag_id, **form).wait_for_success())


def test_regression_is_audited_monitored_and_retrained_after_a_fall(platform):
    training_dag = platform.add_project(
        "weights",
        data=write_parcels(platform, "weights.csv", 0, np.add),
        label="label",
        problem_type="regression",
        candidates=[{"recipe": "trees"}],
        audit=write_parcels(platform, "audit.csv", 1, np.add),
        monitor={"retrain": True},
    )
    first = run_dag(platform, training_dag)
    assert (first.gate.decision, first.evaluation.example_count) == ("promoted", 400)

    later = write_parcels(platform, "later.csv", 2, lambda length, width: length + width + 5)
    run_dag(platform, "trainshed_predict_weights", input=later, output=f"{platform.bucket}/kg.csv")
    assert {"value", "lower", "upper"} <= read_output(platform, "kg.csv")[0].keys()
    evaluation = run_dag(platform, "trainshed_evaluate_weights", source=later).evaluation
    assert evaluation.scores.get_value("rmse") == pytest.approx(5, abs=0.5)

    monitoring = run_dag(platform, "trainshed_monitor_weights", labels=later)
    assert "production_score_fell" in [finding.kind for finding in monitoring.findings]
    retraining = platform.airflow.wait_for_run(training_dag, 2).wait_for_success()
    assert platform.get_run_result(retraining).status == "unchanged"


def test_multilabel_project_trains_from_the_one_off_form(platform):
    def get_tags(length, width):
        return "|".join(["parcel", *["long"] * int(length > 5), *["wide"] * int(width > 5)])

    form = {"name": "tags", "label": "label", "problem_type": "multilabel", "effort": "quick"}
    data = write_parcels(platform, "tags.csv", 0, get_tags)
    result = run_dag(platform, "trainshed_train", data=data, recipes=["trees"], **form)
    assert result.candidates[0].test.get_value("mean_average_precision") > 0.95


def test_imported_model_follows_class_costs_and_suggests_rows(platform, tmp_path):
    from trainshed_jobs.runtime.backend import keras

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
    model.set_weights([np.array([[1, 0], [0, 1]]), np.zeros(2)])
    model.save(tmp_path / "shape.keras")
    open_store(platform.bucket).upload("shape.keras", tmp_path / "shape.keras")
    data = write_parcels(platform, "shape.csv", 0, lambda a, b: "long" if a > b else "wide")
    platform.add_project("shape", data=data, label="label")
    model_form = {"model": f"{platform.bucket}/shape.keras", "columns": ["length", "width"]}
    run_dag(platform, "trainshed_import_shape", **model_form)
    assert get_champion(platform.storage, "shape").number == 1

    pool = write_parcels(platform, "pool.csv", 1, lambda *_: "")

    def predict(name, **form):
        output = f"{platform.bucket}/{name}"
        run_dag(platform, "trainshed_predict_shape", input=pool, output=output, **form)
        return read_output(platform, name)

    labels = [row["label"] for row in predict("costly.csv", class_costs={"wide": 100})]
    assert labels.count("wide") > 260
    assert len(predict("next.csv", suggestions=7)) == 7
