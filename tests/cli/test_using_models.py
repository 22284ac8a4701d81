import csv
import json
from pathlib import Path

import numpy as np
import pytest

from tests.images import write_shapes
from trainshed.storage.base import compute_file_sha256
from trainshed_jobs import load


@pytest.fixture(scope="module")
def predicted(trained):
    write_shapes(trained.path / "new", per_class=3, size=(50, 70), seed=9)
    trained.run_in_process("predict", "shapes", "new", "-o", "out.csv")
    with (trained.path / "out.csv").open() as table:
        rows = list(csv.DictReader(table))
    trained.files = [f"new/{row['input']}" for row in rows]
    assert [row["label"] for row in rows] == ["disc"] * 3 + ["square"] * 3
    return np.array([[row["disc"], row["square"]] for row in rows], float)


def test_python_api_matches_cli_predictions(trained, predicted, monkeypatch):
    monkeypatch.chdir(trained.path)
    *predictions, missing = load("shapes").predict([*trained.files, "gone/missing.png"])
    probabilities = [list(prediction.probabilities.values()) for prediction in predictions]
    np.testing.assert_allclose(probabilities, predicted, atol=1e-5)
    assert missing.label is None and missing.error


def test_the_documented_client_needs_only_champion_json(trained, predicted):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    client = next(part for part in page.split("```python\n") if "champion.json" in part[:400])
    program = f"""
{client.partition("```")[0]}
import sys
assert not [name for name in sys.modules if name.startswith("trainshed")]
print(json.dumps([classify(file)[1].tolist() for file in sys.argv[1:]]))
""".replace("/pets", "/shapes")
    np.testing.assert_allclose(
        json.loads(trained.run_python(program, *trained.files)), predicted, atol=1e-5
    )


def test_export_writes_three_checked_formats_and_never_overwrites(trained):
    process = trained.run_in_process("export", "shapes", "served")
    assert process.stderr.count("agrees with the original") == 3
    document = json.loads((trained.path / "served/model.json").read_text())
    assert document["classes"] == ["disc", "square"]
    assert {"model.keras", "model.onnx", "saved_model/1/saved_model.pb"} <= set(document["files"])
    for file in document["files"].values():
        assert compute_file_sha256(trained.path / "served" / file["path"]) == file["sha256"]
    assert (
        "not an empty directory"
        in trained.run_in_process("export", "shapes", "served", status=2).stderr
    )


def test_gc_deletes_only_with_yes_option(trained):
    stale_checkpoint = (
        Path(trained.result["candidates"][0]["model"]).parents[2] / "checkpoints/old/1"
    )
    stale_checkpoint.parent.mkdir(parents=True)
    stale_checkpoint.write_text("weights")
    assert "would remove" in trained.run_in_process("gc").stdout
    assert stale_checkpoint.exists()
    trained.run_in_process("gc", "--yes")
    assert not stale_checkpoint.exists()
    assert Path(trained.result["candidates"][0]["model"]).exists()


def test_report_includes_winner_explanations(trained):
    page = Path(trained.result["report"]).read_text()
    assert [
        h
        for h in ("Grad-CAM heatmaps", "Feature maps", "What filters", "stage1.1.conv")
        if h not in page
    ] == []


def test_explain_renders_one_image(trained):
    process = trained.run_in_process(
        "explain", "shapes", "my photos/disc/0-0001.png", "--version", "1"
    )
    assert process.stdout.startswith("disc (")
    assert (trained.path / "explanation.html").read_text().count("<img") > 20


def test_tensorboard_logs_match_recorded_losses(trained):
    trained.run_in_process("tensorboard", "shapes", "logs")
    import tensorflow as tf  # after the command, which configures it

    [file] = trained.path.glob("logs/*/scratch/*tfevents*")
    events = tf.compat.v1.train.summary_iterator(str(file))
    values = [value for event in events for value in event.summary.value if value.tag == "loss"]
    losses = [epoch["loss"] for epoch in trained.result["candidates"][0]["epochs"]]
    assert [value.simple_value for value in values] == pytest.approx(losses)
