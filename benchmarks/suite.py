"""A default run beside AutoGluon, on tables and inspection images with fixed splits.

python -m benchmarks.suite DATA [--autogluon PYTHON] [--set NAME]... [--effort EFFORT]

DATA holds NAME.csv for each public table, with its target as `label`. A row's `split` is train,
validation or test as the SHA-256 of its other cells, joined by commas, modulo 100, is below 60,
below 75 or neither. An image set is NAME/SPLIT/CLASS/FILE. `thresholds` is generated, and `digits`
and `cancer` come with scikit-learn. PYTHON is that of an environment with AutoGluon. Each run is a
process with an empty store, apart from pretrained weights.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn import datasets

from benchmarks.recipes import PEERS, run_measured
from trainshed.recipes.backbones import DEFAULT_BACKBONE
from trainshed.recipes.weights import fetch_weights
from trainshed.storage import open_store

IMAGE_SETS = ("commutators", "tiles")
CLASS_TABLES = ("adult", "letters", "credit", "phoneme", "thresholds", "digits", "cancer")
REGRESSION_TABLES = ("abalone", "concrete", "insurance")
SETS = (*CLASS_TABLES, *REGRESSION_TABLES, *IMAGE_SETS)
AUTOGLUON_IMAGE_TIME_LIMIT = 240
SPLIT_SHARES = {"train": 0.6, "validation": 0.15, "test": 0.25}


def generate_threshold_table(row_count: int = 10_000, seed: int = 1) -> pa.Table:
    """Generate noise-free rules over five of ten numbers and one category."""
    rng = np.random.default_rng(seed)
    x, machines = rng.random((10, row_count)).round(4), rng.integers(6, size=row_count)
    x[0] = np.exp(3 * rng.standard_normal(row_count)).round(4)
    is_faulty = (
        ((x[0] > 2.5) & (x[1] < 0.62))
        | ((x[2] > 0.83) & (machines < 2))
        | ((x[3] > 0.3) & (x[3] < 0.41) & (x[4] > 0.5))
    )
    columns = {f"x{index}": values for index, values in enumerate(x)}
    columns["machine"] = [f"m{index}" for index in machines]
    columns["label"] = np.where(is_faulty, "faulty", "sound")
    columns["split"] = draw_splits(row_count, rng)
    return pa.table(columns)


def load_bundled_table(load: Callable[..., Any]) -> pa.Table:
    features, labels = load(return_X_y=True)
    columns = {f"x{index}": values for index, values in enumerate(features.T)}
    splits = draw_splits(len(labels), np.random.default_rng(0))
    return pa.table(columns | {"label": [f"c{label}" for label in labels], "split": splits})


def draw_splits(row_count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(list(SPLIT_SHARES), row_count, p=list(SPLIT_SHARES.values()))


TABLE_BUILDERS = {
    "thresholds": generate_threshold_table,
    "digits": partial(load_bundled_table, datasets.load_digits),
    "cancer": partial(load_bundled_table, datasets.load_breast_cancer),
}


def format_scores(name: str, scores: dict[str, float]) -> str:
    if name in IMAGE_SETS:
        return f"{scores['balanced_accuracy']:.1%}, {scores['log_loss']:.3f}"
    return f"{scores[get_metric(name)]:.4g}"


def get_metric(name: str) -> str:
    return "rmse" if name in REGRESSION_TABLES else "log_loss"


def measure_trainshed(name: str, source: Path, home: Path, options: argparse.Namespace) -> str:
    keys = {"name": "bench", "data": str(source), "effort": options.effort}
    if name in IMAGE_SETS:
        fetch_weights(open_store(f"{home}/store"), DEFAULT_BACKBONE)
    else:
        problem_type = "regression" if name in REGRESSION_TABLES else "classification"
        keys |= {"label": "label", "metric": get_metric(name), "problem_type": problem_type}
    (project := home / "bench.yaml").write_text(json.dumps(keys))
    command = [str(Path(sys.executable).with_name("trainshed")), "run", str(project), "--json"]
    stdout, (seconds, *_) = run_measured(
        command + [f"--recipe={recipe}" for recipe in options.recipe],
        TRAINSHED_HOME=str(home),
        TRAINSHED_STORE=f"{home}/store",
        TRAINSHED_DB=f"sqlite:///{home}/records.db",
    )
    result = json.loads(stdout)
    scores = {
        each["name"]: format_scores(name, each["test"])
        for each in result["candidates"]
        if each["test"]
    }
    winner = f"{result['winner']} {scores.pop(result['winner'])}"
    return f"{winner} | {'; '.join(map(' '.join, scores.items()))} | {seconds:.1f}"


def measure_autogluon(name: str, source: Path, python: str) -> str:
    job = {
        "source": str(source),
        "metric": get_metric(name),
        "time_limit": AUTOGLUON_IMAGE_TIME_LIMIT,
    }
    stdout, (seconds, *_) = run_measured(
        [python, str(PEERS / "with_autogluon.py"), json.dumps(job)]
    )
    return f"{format_scores(name, json.loads(stdout.splitlines()[-1]))} | {seconds:.1f}"


def measure_set(name: str, options: argparse.Namespace) -> str:
    """Return the set's row of the Markdown output."""
    with tempfile.TemporaryDirectory() as home:
        source = options.data.absolute() / (name if name in IMAGE_SETS else f"{name}.csv")
        if name in TABLE_BUILDERS:
            pyarrow.csv.write_csv(TABLE_BUILDERS[name](), source := Path(home, source.name))
        ours = measure_trainshed(name, source, Path(home), options)
        peer = measure_autogluon(name, source, options.autogluon) if options.autogluon else "|"
    return f"| {name} | {ours} | {peer} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--autogluon", help="without it, AutoGluon's columns are empty")
    parser.add_argument("--set", action="append", choices=SETS)
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--recipe", action="append", default=[])
    options = parser.parse_args()
    print(f"| Set | Winner, on test | Others | Seconds | AutoGluon | Seconds |\n|{' --- |' * 6}")
    for name in options.set or SETS:
        print(measure_set(name, options), flush=True)


if __name__ == "__main__":
    main()
