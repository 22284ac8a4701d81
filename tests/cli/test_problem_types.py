"""Regression and multi-label projects, trained with Keras and used through the commands."""

import csv
import sqlite3
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trainshed_jobs
from tests.modalities.tabular.factories import make_bird_rows, write_table_file

COLUMNS = {
    "regression": ["input", "value", "lower", "upper", "review"],
    "multilabel": ["input", "label", "confidence", "blue", "red", "review"],
}
SCORES = {"regression": ("r2", 0.6), "multilabel": ("mean_average_precision", 0.85)}


def make_label(problem_type, red, blue, noise):
    """`red` and `blue` are from 0 to 1."""
    if problem_type == "regression":
        return round(5000 + 1000 * (red + blue + noise), 1)
    return "|".join(["red"] * int(red + noise > 0.5) + ["blue"] * int(blue + noise > 0.5))


def write_table(path, problem_type, start):
    rng = np.random.default_rng(start)
    rows = make_bird_rows(300, start)
    for row in rows:
        length, wing, mass = row["length"] / 30 - 1, row["wing"] / 10 - 1, row["mass"] / 5000
        row["kind"] = make_label(
            problem_type,
            (length + wing + mass) / 3,
            (length + 1 - wing + mass) / 3,
            rng.normal(0, 0.04),
        )
    write_table_file(path, rows)


def write_manifest(path, problem_type, start):
    rng, rows = np.random.default_rng(start), []
    for index in range(start, start + 300):
        red, blue = rng.random(2)
        pixels = rng.integers(0, 100, (12, 12, 3)) + 155 * np.array([red, 0.5, blue])
        Image.fromarray(pixels.astype(np.uint8)).save(path.with_name(f"{index}.png"))
        rows.append({"path": f"{index}.png", "kind": make_label(problem_type, red, blue, 0)})
    write_table_file(path, rows)


@pytest.mark.parametrize("problem_type", COLUMNS)
@pytest.mark.parametrize(
    ("write_source", "recipe"), [(write_table, "ensemble"), (write_manifest, "scratch")]
)
def test_project_works_through_the_commands(workspace, problem_type, write_source, recipe):
    for name, start in (("old", 0), ("new", 300)):
        (workspace.path / name).mkdir()
        write_source(workspace.path / name / "data.csv", problem_type, start)
    arguments = ("run", "--name=p", "--data=old/data.csv", "--label=kind", "--effort=quick")
    assert f"--problem-type {problem_type}" in workspace.run_in_process(*arguments, status=2).stderr

    result = workspace.run_json(*arguments, f"--problem-type={problem_type}", f"--recipe={recipe}")
    metric, floor = SCORES[problem_type]
    [candidate] = result["candidates"]
    assert result["gate"]["decision"] == "promoted"
    assert candidate["test"][metric] > floor
    assert "incomplete_report" not in {finding["kind"] for finding in result["findings"]}
    assert "Score on test" in Path(result["report"]).read_text()
    assert workspace.run_json("evaluate", "p", "new/data.csv")["scores"][metric] > floor
    assert "champion" in workspace.run_in_process("status", "p").stdout

    inputs = "new/data.csv" if write_source is write_table else "new/300.png"
    workspace.run_in_process("predict", "p", inputs, "-o", "out.csv")
    row = next(csv.DictReader((workspace.path / "out.csv").read_text().splitlines()))
    assert list(row) == COLUMNS[problem_type]
    with chdir(workspace.path):
        answer = trainshed_jobs.load("p").predict(inputs)[0]
    field = COLUMNS[problem_type][2]
    assert getattr(answer, field) == pytest.approx(float(row[field]), rel=1e-4)
    assert answer.label == row.get("label")

    with closing(sqlite3.connect(workspace.path / ".trainshed/records.db")) as connection:
        for view in ("champions", "leaderboard"):
            scores = connection.execute(f"SELECT metric, test_score FROM {view}").fetchall()
            assert scores == [(result["metric"], candidate["test"][result["metric"]])]
