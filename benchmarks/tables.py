"""Compare `mlp` with the textbook network and scikit-learn's forests, on the same rows.

python -m benchmarks.tables DATA [--row NAME]... [--seeds N] [--peer-seeds N]

The DATA directory holds winequality-red.csv, winequality-white.csv and penguins.csv. The generated
rows need none of them, and `million` runs only when it is named. Every run is a separate
process, timed end to end, with an empty store. The peers read Trainshed's index.csv.
All are scored by accuracy, so Trainshed is told that `metric`; with uneven classes its default is
balanced accuracy, which trades some accuracy for the rare ones.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.recipes import PEERS, Measurement, format_row, run_measured

WINES = ["winequality-red.csv", "winequality-white.csv"]


class Row(NamedTuple):
    files: list[str]
    keys: dict
    textbook: tuple[int, int]
    """The textbook network's epoch count and batch size."""
    generated_row_count: int = 0


ROWS = {
    "wine-colour": Row(WINES, {"file_column": "colour", "label": "colour"}, (25, 32)),
    "wine-quality": Row(
        WINES,
        {"label": "quality", "regroup": {"low": [3, 4, 5], "medium": [6], "high": [7, 8, 9]}},
        (500, 64),
    ),
    "penguins": Row(["penguins.csv"], {"label": "species"}, (25, 32)),
    "generated": Row(["generated.csv"], {"label": "kind"}, (25, 32), generated_row_count=10_000),
    "million": Row(["million.csv"], {"label": "kind"}, (5, 64), generated_row_count=1_000_000),
}
DEFAULT_ROWS = ["wine-colour", "wine-quality", "penguins"]


def generate_table(row_count: int, seed: int = 0) -> pa.Table:
    """Generate 16 numeric and 4 text columns, with interactions, skew, nulls and label noise."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((16, row_count))
    sizes = (3, 12, 300, 5)
    codes = [(size * rng.random(row_count) ** 2).astype(int) for size in sizes]
    effects = [
        rng.standard_normal(size)[column_codes]
        for size, column_codes in zip(sizes, codes, strict=True)
    ]
    scores = np.stack(
        [
            2.0 * (x[0] > 0.3) * (x[1] < 0.5) + x[2] * x[3] + 0.7 * effects[1] - 0.5,
            np.sin(3 * x[4]) + 1.5 * (np.abs(x[5]) > 1) * (codes[0] == 0) + 0.5 * x[6],
            0.6 * (x[7] - x[8]) + 1.5 * ((x[0] > -0.5) ^ (x[9] > 0)) + 0.6 * effects[2] - 0.7,
        ]
    )
    labels = (2.5 * scores + rng.gumbel(size=scores.shape)).argmax(axis=0)
    x[::3] = np.exp(1.5 * x[::3])
    columns = {
        f"number {column_index}": pa.array(
            values.round(4), mask=rng.random(row_count) < 0.05 * (column_index % 4 == 2)
        )
        for column_index, values in enumerate(x)
    }
    for column_index, column_codes in enumerate(codes):
        columns[f"text {column_index}"] = pa.array(
            [f"v{n}" for n in range(sizes[column_index])]
        ).take(column_codes)
    return pa.table(columns | {"kind": pa.array(["a", "b", "c"]).take(labels)})


def run_trainshed(row: Row, files: list[Path], seed: int, index: Path) -> Measurement:
    with tempfile.TemporaryDirectory() as home:
        project = Path(home, "bench.yaml")
        keys = {"name": "bench", "data": list(map(str, files)), "seed": seed}
        keys |= {"metric": "accuracy", "candidates": [{"recipe": "mlp"}]}
        project.write_text(json.dumps(keys | row.keys))
        stdout, usage = run_measured(
            [str(Path(sys.executable).with_name("trainshed")), "run", str(project), "--json"],
            TRAINSHED_HOME=home,
            TRAINSHED_STORE=f"{home}/store",
            TRAINSHED_DB=f"sqlite:///{home}/records.db",
        )
        result = json.loads(stdout)
        index.write_bytes(Path(result["snapshot"]["index"]).read_bytes())
    (candidate,) = result["candidates"]
    fitting_seconds = sum(epoch["seconds"] for epoch in candidate["epochs"])
    return Measurement(
        candidate["test"]["accuracy"], candidate["test"]["examples"], fitting_seconds, *usage
    )


def run_peer(model: str, row: Row, files: list[Path], seed: int, index: Path) -> Measurement:
    epochs, batch_size = row.textbook
    job = {"model": model, "files": list(map(str, files)), "label": row.keys["label"]}
    job |= {"index": str(index), "seed": seed, "limit": None}
    job |= {"epochs": epochs, "batch_size": batch_size}
    stdout, usage = run_measured([sys.executable, str(PEERS / "tabular.py"), json.dumps(job)])
    result = json.loads(stdout.splitlines()[-1])
    return Measurement(result["accuracy"], result["examples"], result["fitting_seconds"], *usage)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--row", action="append", choices=ROWS)
    parser.add_argument("--peer", action="append", choices=("textbook", "boosting", "forest"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--peer-seeds", type=int, default=1, help="0 runs no peer")
    options = parser.parse_args()

    headers = ["Row", "System", "Test accuracy (95%)", "By seed", "Seconds", "Fitting", "CPU"]
    headers += ["Peak MB", "Our errors ÷", "Our seconds ÷", "Our fitting ÷"]
    print(f"| {' | '.join(headers)} |\n|{' --- |' * len(headers)}")
    for name in options.row or DEFAULT_ROWS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            row, index = ROWS[name], Path(temporary_directory, "index.csv")
            directory = (
                Path(temporary_directory) if row.generated_row_count else options.data.absolute()
            )
            files = [directory / file for file in row.files]
            if row.generated_row_count:
                pyarrow.csv.write_csv(generate_table(row.generated_row_count), files[0])
            trainshed_runs = [
                run_trainshed(row, files, seed, index) for seed in range(options.seeds)
            ]
            print(format_row(name, "`mlp`, standard", trainshed_runs, []), flush=True)
            peers = {
                "textbook": f"textbook network, {row.textbook[0]} epochs",
                "boosting": "HistGradientBoostingClassifier",
                "forest": "RandomForestClassifier",
            }
            for peer in options.peer or peers:
                peer_runs = [
                    run_peer(peer, row, files, n, index) for n in range(options.peer_seeds)
                ]
                if peer_runs:
                    print(format_row(name, peers[peer], peer_runs, trainshed_runs), flush=True)


if __name__ == "__main__":
    main()
