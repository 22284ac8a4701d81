"""Test scores of regression and multi-label tables, beside scikit-learn's on the same splits.

    python benchmarks/problem_types.py regression label abalone.csv concrete.csv
    python benchmarks/problem_types.py multilabel 'tag_*' emotions.csv

The reference is a random forest of 300 trees, fitted to the training split.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn import ensemble, metrics

from trainshed.modalities.snapshotting import open_snapshot
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.problems.predictions import HELD_OUT_SPLITS, Predictions
from trainshed.problems.problem_type import DEFAULT_COVERAGE
from trainshed.problems.regression.conformal import compute_intervals, fit_interval_rule
from trainshed.storage import open_store


def score_random_forest(snapshot: TableSnapshot, problem_type: str) -> dict[str, float]:
    train_rows = snapshot.get_rows("train")

    def encode_split(split: str) -> np.ndarray:
        rows = snapshot.get_rows(split)
        return np.column_stack(
            [
                rows[name]
                if rows[name].dtype.kind == "f"
                else rows[name][:, None] == np.unique(train_rows[name])
                for name in rows.dtype.names or ()
            ]
        )

    train, test = (snapshot.get_examples(split).truths[0].squeeze() for split in ("train", "test"))
    feature_fraction = 1.0 if problem_type == "regression" else "sqrt"
    forest = ensemble.RandomForestRegressor(300, max_features=feature_fraction, random_state=0)
    predicted = forest.fit(encode_split("train"), train).predict(encode_split("test"))
    if problem_type == "regression":
        return {"rmse": metrics.root_mean_squared_error(test, predicted)}
    return {
        "mean_average_precision": metrics.average_precision_score(test, predicted),
        "mean_f1": metrics.f1_score(test, predicted >= 0.5, average="macro", zero_division=0),
    }


def resample_coverage(model_directory: Path) -> float:
    """Return the mean test coverage over 200 random partitions of the held-out examples."""
    validation, test = (
        Predictions.from_bytes((model_directory / f"{split}.npz").read_bytes())
        for split in HELD_OUT_SPLITS
    )
    predicted = np.concatenate([validation.predicted, test.predicted])
    truth, rng, rates = np.concatenate([validation.truth, test.truth]), np.random.default_rng(0), []
    for _ in range(200):
        fitted, scored = np.split(rng.permutation(len(truth)), [len(validation)])
        rule = fit_interval_rule(predicted[fitted], truth[fitted], DEFAULT_COVERAGE)
        lower, upper = compute_intervals(rule, predicted[scored]).T
        rates.append(np.mean((lower <= truth[scored]) & (truth[scored] <= upper)))
    return float(np.mean(rates))


def measure_table(table: Path, problem_type: str, label: str, effort: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as home:
        options = {"name": "benchmark", "data": table, "label": label, "problem-type": problem_type}
        command = [
            Path(sys.executable).with_name("trainshed"),
            "run",
            "--json",
            f"--effort={effort}",
        ]
        command += [f"--{key}={value}" for key, value in options.items()]
        result = json.loads(
            subprocess.check_output(command, env=os.environ | {"TRAINSHED_HOME": home})
        )
        snapshot = open_snapshot(open_store(f"{home}/store"), "benchmark", result["snapshot"]["id"])
        assert isinstance(snapshot, TableSnapshot)
        [winner] = (item for item in result["candidates"] if item["name"] == result["winner"])
        return {
            "table": table.stem,
            "winner": winner["name"],
            "decision": result["gate"]["decision"],
            "findings": [finding["kind"] for finding in result["findings"]],
            "test": {
                key: value
                for key, value in winner["test"].items()
                if isinstance(value, int | float)
            },
            "resampled_coverage": resample_coverage(Path(winner["model"]).parent)
            if problem_type == "regression"
            else None,
            "random_forest": score_random_forest(snapshot, problem_type),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem_type", choices=("regression", "multilabel"))
    parser.add_argument("label")
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--effort", default="standard")
    arguments = parser.parse_args()
    for table in arguments.tables:
        print(
            json.dumps(
                measure_table(table, arguments.problem_type, arguments.label, arguments.effort)
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
