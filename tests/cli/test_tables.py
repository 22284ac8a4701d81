"""Test a table with two targets through the CLI, with Keras."""

import json

import numpy as np
import onnxruntime
import pytest

from tests.cli.conftest import Workspace
from tests.pipeline.parcels import TWO_TARGETS, generate_parcels, read_rows, write_rows
from trainshed.common.errors import InputError
from trainshed_jobs import load

NEW_ROWS = generate_parcels(20, seed=1)
NEW_ROWS[0] |= {"Noise": None, "depot": "west"}
CLASSES = ("large", "small", "load.heavy", "load.light")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("table"))
    write_rows(workspace.path / "parcels.csv", generate_parcels(300))
    write_rows(workspace.path / "new.csv", NEW_ROWS, ["depot", "Noise", "weight", "length (cm)"])
    workspace.run_in_process("init", "parcels", "--data", "parcels.csv", "--label", "size")
    with (workspace.path / "parcels.yaml").open("a") as file:
        file.write(f"targets: {json.dumps(TWO_TARGETS)}\naccept: [leaking_column]\n")
    workspace.result = workspace.run_json("run", "parcels.yaml", "--recipe=mlp")
    log = workspace.run_cli("predict", "parcels", "new.csv", "-o", "out.csv").stderr
    assert log == "Reading the inputs and loading the model\n"
    workspace.predictions = read_rows(workspace.path / "out.csv")
    workspace.probabilities = np.array(
        [[row[name] for name in CLASSES] for row in workspace.predictions], float
    )
    return workspace


def test_both_targets_are_trained_and_predicted(trained):
    assert "# ignore:" in (trained.path / "parcels.yaml").read_text()
    [candidate] = trained.result["candidates"]
    assert candidate["further_targets"]["load"]["test"]["accuracy"] > 0.9
    assert [(row["label"], row["load.label"]) for row in trained.predictions] == [
        (row["size"], row["load"]) for row in NEW_ROWS
    ]
    assert (
        "takes a table" in trained.run_in_process("explain", "parcels", "new.csv", status=2).stderr
    )


def test_python_api_accepts_files_and_mappings(trained, monkeypatch):
    monkeypatch.chdir(trained.path)
    model = load("parcels")
    for predictions in (
        model.predict("new.csv"),
        model.predict(NEW_ROWS),
        model.predict(NEW_ROWS[0]),
    ):
        probabilities = [
            [*item.probabilities.values(), *item.further_targets["load"].probabilities.values()]
            for item in predictions
        ]
        np.testing.assert_allclose(
            probabilities, trained.probabilities[: len(probabilities)], atol=1e-5
        )
    assert model.predict([]) == []
    with pytest.raises(InputError, match="'weight'"):
        model.predict({name: value for name, value in NEW_ROWS[0].items() if name != "weight"})


def test_model_json_describes_onnx_inputs(trained):
    trained.run_in_process("export", "parcels", "served", "--format=onnx")
    document = json.loads((trained.path / "served/model.json").read_text())
    feed = {
        column["input"]: np.array(
            [row[column["name"]] for row in NEW_ROWS],
            "float32" if column["kind"] == "number" else object,
        )
        for column in document["input"]["columns"]
    }
    session = onnxruntime.InferenceSession(trained.path / "served/model.onnx")
    *outputs, labels = session.run(["probabilities", "load.probabilities", "load.label"], feed)
    assert labels.tolist() == [row["load.label"] for row in trained.predictions]
    assert list(document["files"]) == ["model.onnx"]
    np.testing.assert_allclose(np.hstack(outputs), trained.probabilities, atol=1e-4)
