"""Backend-specific behaviour of Postgres and SQLite."""

import numpy as np
import pytest
from sqlalchemy import event, select, update

from tests.pipeline import harness
from tests.pipeline.parcels import generate_parcels, write_rows
from trainshed.database.tables import epochs, runs, versions
from trainshed.pipeline.attempts import run_step
from trainshed.pipeline.model_records import record_epoch
from trainshed.registry import champions
from trainshed.results.overview import get_project_details

UNENCODABLE_TEXT = "caf\udce9 \0"
postgres_only = pytest.mark.parametrize("context", ["s3 and postgres"], indirect=True)


def test_nul_and_surrogate_in_reason_or_json_are_tolerated(pipeline, context):
    pipeline.run_training(approval=True)
    champions.promote_version(context, "shapes", 1, actor=UNENCODABLE_TEXT, reason=UNENCODABLE_TEXT)
    champions.publish_champion(context, "shapes")  # compares stored events with the database's
    pipeline.run_prediction(pipeline.data, pipeline.data / "out.csv")
    with context.database.transaction() as connection:
        for column, condition in (
            (versions.c.lineage, True),
            (runs.c.request, runs.c.kind != "train"),
        ):
            document = connection.scalar(select(column).where(condition)) | {
                "odd": UNENCODABLE_TEXT
            }
            connection.execute(update(column.table).where(condition).values({column: document}))

    project_details = get_project_details(context.database, "shapes")
    assert (project_details["history"][0]["why"], project_details["champion"]["test_score"]) == (
        r"caf\udce9 \0",
        1,
    )
    result = pipeline.run_prediction(
        pipeline.data, pipeline.data / "out.csv", allowed_locations=[str(pipeline.data)]
    )
    assert result.status == "succeeded"
    assert context.database.fetch_first(select(runs).where(runs.c.id == UNENCODABLE_TEXT)) is None


@postgres_only
def test_class_name_over_index_limit_is_rejected_before_training(pipeline, tmp_path):
    def run_training(name, length):
        label = np.random.default_rng(0).bytes(length // 2).hex()  # incompressible
        rows = [
            row | {"size": row["size"].replace("small", label)} for row in generate_parcels(100)
        ]
        return pipeline.run_training(
            name=name, data=write_rows(tmp_path / "a.csv", rows), label="size"
        )

    result = run_training("long", 3000)
    assert (result.is_input_error, pipeline.trained_candidates) == (True, [])
    assert "Invalid class or target name" in result.error
    assert run_training("longest", 1000).status == "succeeded"


def test_non_finite_epoch_metric_is_stored_as_null(pipeline, context):
    metrics = {"epoch": 1, "loss": np.nan, "val_loss": np.inf, "accuracy": np.float32(0.5)}
    run_step(
        context, pipeline.plan_run(), "train", "a", lambda attempt: record_epoch(attempt, metrics)
    )
    [row] = context.database.fetch_rows(select(*epochs.c["loss", "val_loss", "accuracy"]))
    assert row == (None, None, 0.5)


def test_non_finite_prediction_gets_maximum_loss(pipeline, monkeypatch):
    def load_model(file, load_original=harness.load_model):
        return lambda inputs: np.vstack([[np.nan, np.nan], load_original(file)(inputs)[1:]])

    monkeypatch.setattr(harness, "load_model", load_model)
    result = pipeline.run_training()
    test = result.candidates[0].test
    assert result.gate.decision == "promoted"
    assert test.log_loss * test.examples == pytest.approx(16.1, abs=0.5)


def test_run_holds_one_connection_at_a_time(pipeline, context):
    pool, checkout_counts = context.database._engine.pool, []
    event.listen(pool, "checkout", lambda *_: checkout_counts.append(pool.checkedout()))
    pipeline.run_training(approval=True)
    champions.promote_version(context, "shapes", 1, actor="me", reason="")
    assert set(checkout_counts) == {1}
