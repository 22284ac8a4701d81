"""Stores and databases written by earlier releases remain fully readable."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from alembic import command
from sqlalchemy import text

from tests.cli.conftest import Workspace
from tests.images import write_shapes
from tests.released.make import WORKING_DIRECTORY
from trainshed.common.errors import InputError
from trainshed.database.connection import SCHEMA_REVISION, Database
from trainshed.database.context import StorageContext
from trainshed.database.reader_role import grant_views
from trainshed.modalities.snapshotting import open_snapshot
from trainshed.recipes.settings import Settings
from trainshed.registry import champions, journal
from trainshed.results.run_result import get_run_result
from trainshed.storage import open_store

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
TABULAR_ARCHIVES = [archive for archive in ARCHIVES if archive.name != "0.1.0.tar.xz"]


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def released(request, tmp_path):
    with tarfile.open(request.param) as archive:
        for member in archive:
            if member.isfile():
                (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    workspace = Workspace(tmp_path)
    outputs = (tmp_path / "answers.json").read_text()
    for relative_path in (".trainshed/store", "labels.csv"):
        outputs = outputs.replace(
            str(WORKING_DIRECTORY / relative_path), str(tmp_path / relative_path)
        )
    workspace.answers = json.loads(outputs)
    return workspace


def open_context(workspace, database_file="records.db"):
    records = Database(f"sqlite:///{workspace.path / '.trainshed' / database_file}")
    records.ensure_schema()
    return StorageContext(open_store(str(workspace.path / ".trainshed/store")), records)


def read_csv_rows(file):
    with Path(file).open() as table:
        return list(csv.reader(table))


def matches_expected(actual, expected):
    """Return whether `actual` equals `expected`, ignoring keys that only `actual` has."""
    if isinstance(expected, dict):
        return all(matches_expected(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(matches_expected, actual, expected))
    return actual == expected


def test_champion_is_evaluated_without_its_training_images(released):
    write_shapes(released.path / "photos", per_class=50, size=8)
    write_shapes(released.path / "new", per_class=3, size=20, seed=9)
    result, run = released.run_json("evaluate", "shapes", "photos"), released.answers["run"]
    assert result["scores"]["confusion"] == run["candidates"][0]["test"]["confusion"]
    kinds = [item["kind"] for item in released.run_json("monitor", "shapes", "new")["findings"]]
    has_prediction_log = "findings" in run  # both are new in 0.3.0
    assert kinds == ([] if has_prediction_log else ["unmatched_labels"])


def test_status_and_run_result_are_unchanged(released):
    assert released.run_in_process("status", "shapes").stdout == released.answers["lines"]
    assert matches_expected(released.run_json("status", "shapes"), released.answers["status"])
    run = released.answers["run"]
    result = get_run_result(open_context(released), run["run"])
    assert matches_expected(result.model_dump(mode="json"), {"findings": []} | run)
    assert Settings.model_validate(run["candidates"][0]["settings"]).recipe == "scratch"
    assert released.run_in_process("gc").stdout == "Nothing to remove.\n"


def test_recovered_history_reproduces_champion_json(released):
    context, key = open_context(released, "empty.db"), "projects/shapes/champion.json"
    before = context.store.read(key)
    context.store.delete(key)
    assert journal.recover_history(context, "shapes") == 1
    champions.publish_champion(context, "shapes")
    assert context.store.read(key) == before


def assert_same_predictions(released, project, inputs, stored):
    released.run_in_process("predict", project, inputs, "-o", "again.csv")
    old, new = (np.array(read_csv_rows(released.path / name)) for name in (stored, "again.csv"))
    new, review = new[:, :-1], new[:, -1]
    assert review[0] == "review"
    if old[0, -1] == "review":
        old, old_review = old[:, :-1], old[:, -1]
        assert (review == old_review).all()
    else:
        assert set(review[1:]) <= {"", "low_confidence"}
    assert (old[0] == new[0]).all() and (old[:, :2] == new[:, :2]).all()
    np.testing.assert_allclose(new[1:, 2:].astype(float), old[1:, 2:].astype(float), atol=1e-4)


def test_image_champion_predictions_are_unchanged(released):
    assert_same_predictions(released, "shapes", "new", "labels.csv")


@pytest.mark.parametrize(
    "released", TABULAR_ARCHIVES, indirect=True, ids=lambda archive: archive.name
)
def test_tabular_champion_and_snapshot_are_readable(released):
    assert_same_predictions(released, "rows", "rows.csv", "bands.csv")
    stored = released.answers["table"]["snapshot"]
    snapshot = open_snapshot(open_context(released).store, "rows", stored["id"])
    assert {split: len(snapshot.get_rows(split)) for split in stored["counts"]} == stored["counts"]
    assert snapshot.summary.notes[0] in (
        "Columns of numbers (1): size.",
        "Numeric columns (1): size.",
    )


def test_next_run_preserves_splits_and_compares_with_champion(released):
    write_shapes(released.path / "photos", per_class=20, size=8, seed=1)
    result = released.run_json("run", "shapes.yaml", "--epochs=1")
    old, new = (
        read_csv_rows(run["snapshot"]["index"]) for run in (released.answers["run"], result)
    )
    assert len(new) > len(old) and set(map(tuple, old)) <= set(map(tuple, new))
    assert (result["status"], result["gate"]["version"]) == ("succeeded", 2)
    champion = result["gate"]["evidence"]["comparison"]["champion"]
    assert champion["examples"] == result["snapshot"]["counts"]["test"]
    assert champion["value"] > 0.9


def test_postgres_migration_is_explicit_and_preserves_reader_grants(postgres_url, monkeypatch):
    records, upgrade = Database(postgres_url), command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda settings, _: upgrade(settings, "0001"))
        records.migrate()
    grant_views(records, "Old reader")
    with records.transaction() as connection:
        connection.execute(text("CREATE VIEW their_own AS SELECT run FROM leaderboard"))
    with pytest.raises(InputError, match="Run `trainshed migrate`"):
        records.ensure_schema()
    records.migrate()
    assert records.get_schema_revision() == SCHEMA_REVISION
    with records.transaction() as connection:
        connection.execute(text('SET LOCAL ROLE "Old reader"'))
        for view in (
            "leaderboard",
            "metric_history",
            "target_metrics",
            "metric_values",
            "findings",
        ):
            assert connection.execute(text(f"SELECT * FROM {view}")).all() == []
