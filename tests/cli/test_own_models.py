"""Test a sweep over a custom model through the CLI."""

from tests.pipeline.parcels import generate_parcels, read_rows, write_rows

PROJECT = """
name: mine
data: parcels.csv
label: size
accept: [leaking_column]
candidates:
  - {model: "mine:net", learning_rate: [0.1, 1e-9], prune: false}
  - model: mine:too_wide
"""
MODULE = """
import keras
def net(shape, targets):
    return keras.Sequential([keras.layers.Dense(targets["label"], "softmax", use_bias=True)])
def too_wide(shape, targets):
    return keras.Sequential([keras.layers.Dense(7)])
"""


def test_custom_sweep_is_cached_until_edited_and_loads_without_source(workspace):
    write_rows(workspace.path / "parcels.csv", generate_parcels(300))
    (workspace.path / "mine.yaml").write_text(PROJECT)

    def run(module):
        (workspace.path / "mine.py").write_text(module)
        return workspace.run_json("run", "mine.yaml")

    first, unchanged, edited = run(MODULE), run(MODULE), run(MODULE.replace("True", "False"))

    assert (first["winner"], first["gate"]["decision"]) == ("net-lr0_1", "promoted")
    assert "gives (7,) for each example, but the data needs (2,)" in first["candidates"][2]["error"]
    assert [item["reused"] for item in unchanged["candidates"][:2]] == [True, True]
    assert [item["reused"] for item in edited["candidates"][:2]] == [False, False]
    assert edited["candidates"][0]["parameters"] == first["candidates"][0]["parameters"] - 2

    (workspace.path / "mine.py").unlink()
    workspace.run_in_process("export", "mine", "served")
    workspace.run_in_process("predict", "mine", "parcels.csv", "-o", "out.csv")
    assert {row["label"] for row in read_rows(workspace.path / "out.csv")} == {"large", "small"}
