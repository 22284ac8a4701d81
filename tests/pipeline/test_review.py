"""The `review` column, drift causes, class costs and suggestions, through the whole pipeline."""

import csv
import io
import shutil
from base64 import b64decode
from functools import partial

import numpy as np
import pytest
from PIL import Image

from tests.images import write_shapes
from tests.pipeline.harness import local_storage_only
from tests.pipeline.test_monitoring import monitor
from trainshed.common.errors import InputError
from trainshed.registry.champions import promote_version
from trainshed.results.overview import (
    build_view_query,
    fetch_dicts,
    get_project_details,
    get_project_summaries,
)
from trainshed.results.run_request import get_run_row


def read_rows(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def read_view(context, name):
    return fetch_dicts(context.database, build_view_query(f"SELECT * FROM {name}"))


def write_orders(file, count, seed, **constant_cells):
    """Write two overlapping classes. A quarter of the orders are late."""
    rng = np.random.default_rng(seed)
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, ["order", "distance", "weight", "depot", "status"])
        writer.writeheader()
        for index, is_late in enumerate(rng.random(count) < 0.25):
            cells = {
                "order": f"0{seed}-{index}",
                "distance": round(rng.normal(0.5 * is_late, 0.2), 4),
                "weight": round(rng.random() / 5, 4),
                "depot": rng.choice(["north", "south"]),
                "status": "late" if is_late else "punctual",
            }
            writer.writerow(cells | constant_cells)
    return file


def write_noise(directory, count):
    directory.mkdir(exist_ok=True)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3))):
        Image.fromarray(pixels.astype("uint8")).save(directory / f"noise-{index}.png")


@pytest.fixture
def train_orders(pipeline, tmp_path):
    data = str(write_orders(tmp_path / "orders.csv", 2000, 0))
    return lambda accept=(), **keys: pipeline.run_training(
        data=data, label="status", id_column="order", accept=["leaking_column", *accept], **keys
    )


@pytest.fixture
def predict_orders(pipeline, tmp_path):
    def predict(cells=None, **options):
        input = write_orders(tmp_path / "new.csv", 1000, 1, **cells or {})
        result = pipeline.run_prediction(input, tmp_path / "out.csv", shard_size=600, **options)
        return result, read_rows(tmp_path / "out.csv"), read_rows(input)

    return predict


def test_low_confidence_meets_the_target_error_rate(train_orders, predict_orders, context):
    trained = train_orders(max_error_rate=0.04)
    effect, report = trained.policy, get_run_row(context, trained.run).report
    assert effect.format_lines()[0] in context.store.read(report).decode()
    result, rows, inputs = predict_orders()
    assert list(rows[0]) == ["input", "label", "confidence", "late", "punctual", "review", "order"]
    assert [row["order"] for row in rows] == [row["order"] for row in inputs]
    errors = [
        a["label"] != b["status"] for a, b in zip(rows, inputs, strict=True) if not a["review"]
    ]
    assert np.mean(errors) == pytest.approx(0.04, abs=0.02)
    assert len(errors) / 1000 == pytest.approx(effect.automated_share, abs=0.08)
    assert result.prediction.low_confidence == sum(r["review"] == "low_confidence" for r in rows)
    assert not result.prediction.drift and not result.findings
    [counts] = read_view(context, "reviews")
    assert (counts["low_confidence"], counts["out_of_distribution"]) == (1000 - len(errors), 0)
    assert [row["max_error_rate"] for row in read_view(context, "policies")] == [0.04, 0.04]
    details = get_project_details(context.database, "shapes")
    assert details["policy"] == effect.format_lines()
    assert details["drift"][0]["low_confidence"] == counts["low_confidence"]


@local_storage_only
def test_drift_names_its_column_and_can_fail_the_run(
    pipeline, train_orders, predict_orders, context, tmp_path
):
    train_orders(fail_on_drift=True)
    result, rows, _ = predict_orders({"depot": "east"})
    assert result.status == "failed" and "'depot' has a value that training never" in result.error
    assert {row["review"] for row in rows} == {"out_of_distribution"}
    assert [(item.kind, item.subject) for item in result.findings] == [("drift", "depot")]
    shares = {row["feature"]: row["unknown_share"] for row in read_view(context, "input_drift")}
    assert shares == {"distance": 0, "weight": 0, "depot": 1}
    assert monitor(pipeline, str(tmp_path / "new.csv")).monitoring.matched_count == 1000

    train_orders(fail_on_drift=True, accept=[{"kind": "drift", "subject": "depot"}])
    result, _, _ = predict_orders({"depot": "east"})
    assert (result.status, result.prediction.drift) == ("succeeded", False)


@local_storage_only
def test_class_costs_change_predictions_without_training(pipeline, train_orders, predict_orders):
    def count_late(**options):
        return sum(row["label"] == "late" for row in predict_orders(**options)[1])

    train_orders()
    plain_count, plain_weights = count_late(), pipeline.read_champion_json()["decision_weights"]
    result = train_orders(class_costs={"late": 3})
    assert (result.status, pipeline.trained_candidates) == ("unchanged", ["mlp"])
    assert "recall of 'late'" in result.policy.cost_effect
    assert pipeline.read_champion_json()["decision_weights"] == [3, 1]
    assert count_late() > plain_count == count_late(policy_overrides={"class_costs": {"late": 1}})
    with pytest.raises(InputError, match="'lat'"):
        count_late(policy_overrides={"class_costs": {"lat": 2}})
    assert "'lat'" in train_orders(class_costs={"lat": 3}).error
    assert pipeline.read_champion_json()["decision_weights"] == [3, 1]
    train_orders()
    assert pipeline.read_champion_json()["decision_weights"] == plain_weights


@local_storage_only
def test_min_recall_refits_only_the_rule_and_reports_no_effect(pipeline, train_orders):
    def get_recall(result):
        return result.candidates[0].test.per_class[0].recall

    train_orders = partial(train_orders, metric="accuracy")
    plain, weak = train_orders(), train_orders(min_recall={"late": 0.1})
    assert [finding.kind for finding in weak.findings] == ["ineffective_min_recall"]
    strict = train_orders(min_recall={"late": 0.95}, class_costs={"punctual": 100})
    assert pipeline.trained_candidates == ["mlp"]
    assert get_recall(strict) >= 0.95 > get_recall(weak) == get_recall(plain)
    assert [finding.kind for finding in strict.findings] == ["champion_below_min_recall"]
    promote_version(pipeline.context, "shapes", strict.gate.version, actor="user", reason="Recall.")
    late_weight, punctual_weight = pipeline.read_champion_json()["decision_weights"]
    assert late_weight > punctual_weight  # the cost yields to min_recall


def test_suggest_does_not_clear_the_drift_alarm(train_orders, predict_orders, pipeline, tmp_path):
    train_orders()
    drifted, *_ = predict_orders({"depot": ""})
    pool = write_orders(tmp_path / "pool.csv", 500, 2)
    pipeline.run_prediction(pool, tmp_path / "next.csv", suggestion_count=5)

    [summary] = get_project_summaries(pipeline.context.database, ["shapes"])

    assert summary["last_drift"]["run"] == drifted.run
    assert "drift" in [item.kind for item in summary["attention"]]


@local_storage_only
def test_suggest_lists_uncertain_rows_with_their_cells(pipeline, train_orders, tmp_path, context):
    train_orders()
    pool = write_orders(tmp_path / "pool.csv", 500, 1)
    lines = (tmp_path / "orders.csv").read_text().splitlines()[1:]
    pool.write_text(pool.read_text() + "\n".join([*lines, "x,0.25,0.1,east,"]))
    result = pipeline.run_prediction(
        pool, tmp_path / "next.csv", suggestion_count=20, shard_size=300
    )
    rows, inputs = read_rows(tmp_path / "next.csv"), {r["order"]: r for r in read_rows(pool)}
    assert result.prediction.suggested == len({row["order"] for row in rows}) == 20
    for row in rows:
        assert row["order"].startswith("01-") and abs(float(row["distance"]) - 0.25) < 0.1
        assert all(row[name] == inputs[row["order"]][name] for name in ("distance", "depot"))
    shown = get_project_details(context.database, "shapes", limit=5)["suggestions"]
    assert [row["input"] for row in shown] == [row["input"] for row in rows[:5]]


@local_storage_only
def test_suggest_leaves_out_foreign_repeated_and_labelled_images(pipeline, tmp_path):
    pipeline.run_training()
    pool = write_shapes(tmp_path / "new images", per_class=5, size=16, seed=7)
    expected = {str(file.relative_to(pool)) for file in pool.glob("*/*")}
    shutil.copytree(pool / "disc", pool / "repeated")
    shutil.copytree(pipeline.data / "square", pool / "labelled")
    write_noise(pool, 5)
    (pool / "empty.png").touch()
    result = pipeline.run_prediction(pool, tmp_path / "next.csv", suggestion_count=50)
    rows = read_rows(tmp_path / "next.csv")
    assert {row["input"] for row in rows} <= expected and len(rows) >= 9
    assert rows[0]["image"].startswith("/data/local-files/?d=")
    assert rows[0]["image"].endswith(f"/new%20images/{rows[0]['input']}")
    assert result.prediction.out_of_distribution >= 5
    archive = shutil.make_archive(tmp_path / "new", "zip", pool)
    pipeline.run_prediction(archive, tmp_path / "next.csv", suggestion_count=1)
    [row] = read_rows(tmp_path / "next.csv")
    assert Image.open(io.BytesIO(b64decode(row["image"].partition(",")[2]))).size == (16, 16)
    result = pipeline.run_prediction(pipeline.data, tmp_path / "next.csv", suggestion_count=5)
    assert "already labelled or out of distribution" in result.error
