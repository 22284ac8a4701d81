"""The score that a default run reports, against the model's score on later, unrelated rows.

python -m benchmarks.production_scores
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import numpy as np

Columns = dict[str, np.ndarray]
ROW_COUNT = 6_000


def make_clean(rng: np.random.Generator, is_later: bool, row_count: int = ROW_COUNT) -> Columns:
    a, b, c, noise = rng.normal(size=(4, row_count)).round(3)
    return {"a": a, "b": b, "c": c, "y": np.where(a + b + 1.2 * noise > 0, "yes", "no")}


def make_monthly_rows(rng: np.random.Generator, is_later: bool) -> Columns:
    month_count = 1 if is_later else 8
    customers = make_clean(rng, is_later, ROW_COUNT // month_count)
    customers["customer"] = np.char.add(
        f"C{is_later:d}", np.arange(len(customers["y"])).astype(str)
    )
    rows = {name: np.tile(values, month_count) for name, values in customers.items()}
    return rows | {"spend": rng.normal(100, 30, ROW_COUNT).round(2)}


def make_refunds(rng: np.random.Generator, is_later: bool) -> Columns:
    rows = make_clean(rng, is_later)
    is_filled = (rows["y"] == "yes") & (rng.random(ROW_COUNT) < 0.85) & (not is_later)
    return rows | {"refund": np.where(is_filled, rng.integers(5, 90, ROW_COUNT).astype(str), "")}


def make_sorted_ids(rng: np.random.Generator, is_later: bool) -> Columns:
    rows = make_clean(rng, is_later)
    return rows | {"id": rows["y"].argsort(kind="stable").argsort() + is_later * ROW_COUNT}


def make_daily_effects(rng: np.random.Generator, is_later: bool) -> Columns:
    rows, days = make_clean(rng, is_later), np.arange(ROW_COUNT) // 15
    effects = rng.normal(0, 1.5, days.max() + 1)[days]
    dates = [date(2020 + 2 * is_later, 1, 1) + timedelta(day) for day in days.tolist()]
    labels = np.where(rows["a"] + rows["b"] + effects > 0, "yes", "no")
    return rows | {"date": np.array(dates).astype(str), "y": labels}


def make_stray_labels(rng: np.random.Generator, is_later: bool) -> Columns:
    rows = make_clean(rng, is_later)
    if not is_later:
        rows["y"][np.flatnonzero(rows["y"] == "yes")[:60]] = ["Yes", "NA", "NA", "ye"] * 15
    return rows


def make_few_combinations(rng: np.random.Generator, is_later: bool) -> Columns:
    a, b, c = rng.integers(3, size=(3, ROW_COUNT))
    is_positive = (a * b + c > 2) != (rng.random(ROW_COUNT) < 0.05)
    return {"a": a, "b": b, "c": c, "y": np.where(is_positive, "yes", "no")}


SCENARIOS: dict[str, Callable[[np.random.Generator, bool], Columns]] = {
    "Independent rows": make_clean,
    "Eight rows per customer": make_monthly_rows,
    "A column filled in after the outcome": make_refunds,
    "Ids in label order": make_sorted_ids,
    "An effect shared by each day's rows": make_daily_effects,
    "1% misspelt or missing labels": make_stray_labels,
    "27 distinct rows": make_few_combinations,
}


def write_csv(file: Path, columns: Columns) -> None:
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([columns, *zip(*columns.values(), strict=True)])


def run_command(directory: Path, command: str) -> str:
    return subprocess.run(
        [Path(sys.executable).with_name("trainshed"), *command.split()],
        cwd=directory,
        env={key: value for key, value in os.environ.items() if not key.startswith("TRAINSHED_")},
        capture_output=True,
        text=True,
    ).stdout


def main() -> None:
    print("| Table | Decision | Reported (95% interval) | On later rows |")
    for title, make_rows in SCENARIOS.items():
        rng = np.random.default_rng(0)
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_csv(directory / "train.csv", make_rows(rng, False))
            write_csv(directory / "later.csv", later := make_rows(rng, True))
            output = run_command(directory, "run --data train.csv --label y --name p --json")
            gate = json.loads(output)["gate"]
            run_command(directory, "predict p later.csv -o labels.csv --version 1")
            with (directory / "labels.csv").open() as stream:
                accuracy = np.mean([row["label"] for row in csv.DictReader(stream)] == later["y"])
        reported = "{value:.1%} ({low:.1%} to {high:.1%})".format(**gate["evidence"]["challenger"])
        print(f"| {title} | {gate['decision']} | {reported} | {accuracy:.1%} |", flush=True)


if __name__ == "__main__":
    main()
