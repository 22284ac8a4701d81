import numpy as np
import pytest
from PIL import Image

from tests.pipeline.conftest import context, pipeline
from tests.pipeline.harness import local_storage_only
from tests.pipeline.parcels import ACCEPT_LEAKS, generate_parcels, write_rows
from trainshed.registry import champions
from trainshed.results.comparison import compare_runs
from trainshed.results.overview import get_project_details
from trainshed_cli import status

__all__ = ["context", "pipeline"]


@pytest.fixture(autouse=True)
def omit_reports(monkeypatch):
    monkeypatch.setattr("trainshed.pipeline.steps.judge.write_report", lambda *_, **__: None)


def get_attention_kinds(context):
    items = get_project_details(context.database, "shapes")["attention"]
    return list(dict.fromkeys(item.kind for item in items))


def test_attention_follows_failures_decisions_and_the_champion(
    pipeline, context, tmp_path, monkeypatch, capsys
):
    pipeline.run_training(approval=True)
    assert get_attention_kinds(context) == ["pending_version", "approval_required"]
    champions.reject_version(context, "shapes", 1, actor="me", reason="")
    assert get_attention_kinds(context) == ["no_champion"]
    pipeline.run_training(seed=1)
    assert get_attention_kinds(context) == []

    (noise := tmp_path / "noise").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(noise / f"{index}.png")
    assert pipeline.run_prediction(noise, tmp_path / "noise.csv").prediction.drift
    pipeline.run_prediction(pipeline.data, tmp_path / "all.csv", version=1)
    pipeline.run_prediction(tmp_path / "missing", tmp_path / "none.csv")
    assert get_attention_kinds(context) == ["failed_run", "drift"]
    monkeypatch.setattr(status, "open_storage_context", lambda: context)
    status.status()
    assert "prediction failed, drift" in capsys.readouterr().out

    champions.promote_version(context, "shapes", 1, actor="me", reason="")
    pipeline.run_prediction(pipeline.data, tmp_path / "all.csv", version=2)
    assert get_attention_kinds(context) == []


def test_every_page_of_versions_and_runs_has_the_champion(pipeline, context):
    run_ids = [pipeline.run_training(seed=seed).run for seed in range(3)]
    for offset, numbers in enumerate(([3, 1], [2, 1], [1])):
        details = get_project_details(context.database, "shapes", limit=1, offset=offset)
        assert [version["number"] for version in details["versions"]] == numbers
        assert [run["id"] for run in details["runs"]] == [run_ids[number - 1] for number in numbers]


@local_storage_only
def test_comparison_names_columns_gate_settings_and_example_changes(pipeline, context, tmp_path):
    rows, file = generate_parcels(200), tmp_path / "parcels.csv"
    config = {"label": "size", "accept": ACCEPT_LEAKS}
    older = pipeline.run_training(data=write_rows(file, rows[:-5]), **config)
    rows[3]["size"] = "large" if rows[3]["size"] == "small" else "small"
    config |= {"ignore": ["Noise"], "floors": {"accuracy": 0.5}}
    newer = pipeline.run_training(data=write_rows(file, rows[2:]), **config)
    comparison = compare_runs(context, older, newer)
    changes = comparison.changes
    assert (changes.added, changes.removed, changes.relabelled) == (5, 2, 1)
    assert ("column · Noise", "number", None) in comparison.data
    assert ("ignore", [], ["Noise"]) in comparison.settings
    assert ("floors · accuracy", None, 0.5) in comparison.settings
