"""Simulate labelling rounds with `suggest` and with random picks.

Usage: python -m benchmarks.suggest SET:BUDGET...
SET is a file of `benchmarks.embedding_sets`, or a CSV table of numbers with the columns `label` and
`split`. Both start from the same random tenth of BUDGET labels and add a tenth in each round. The
model, retrained each round, is a linear head for embeddings and a small MLP for tables. The result
is the share of BUDGET at which `suggest` reaches the test accuracy of BUDGET random labels.
"""

import csv
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from trainshed.datasets.schema import Column
from trainshed.inference.selection import select_diverse
from trainshed.modalities.tabular.values import build_structured_array
from trainshed.monitoring.image import ImageReference
from trainshed.monitoring.tabular import TableReference

ROUND_COUNT, SEED_COUNT = 10, 5
Selector = Callable[[np.ndarray, np.ndarray, int], list[int]]


class Simulation:
    def __init__(self, file: Path) -> None:
        self.is_table = file.suffix == ".csv"
        if self.is_table:
            cells = np.array([*csv.reader(file.read_text().splitlines())]).T
            columns = {column[0]: column[1:] for column in cells}
            self.labels, is_test = columns.pop("label"), columns.pop("split") != "train"
            self.values = np.column_stack([*columns.values()]).astype(np.float32)
            spread = self.values.std(axis=0)
        else:
            arrays = np.load(file)
            self.values, self.labels = arrays["embeddings"], arrays["labels"]
            is_test = arrays["splits"] != "train"
            spread = np.sqrt(self.values.var(axis=0).mean())
        self.features = (self.values - self.values.mean(axis=0)) / spread
        self.pool, self.test = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def fit_model(self, rows: np.ndarray) -> tuple[LogisticRegression | MLPClassifier, float]:
        model = (
            MLPClassifier((64,), solver="lbfgs", alpha=1.0, max_iter=100, random_state=0)
            if self.is_table
            else LogisticRegression(alpha=10, tol=1e-3)
        )
        model.fit(self.features[rows], self.labels[rows])
        return model, model.score(self.features[self.test], self.labels[self.test])

    def inspect_pool(self, labelled: np.ndarray, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which of `pool` are out of distribution, and their vectors."""
        strata = np.unique(self.labels[labelled], return_inverse=True)[1]
        if self.is_table:
            columns = tuple(Column(name=str(i), kind="number") for i in range(self.values.shape[1]))
            rows = build_structured_array(dict(zip(columns, self.values.T, strict=True)))
            reference = TableReference.from_rows(columns, rows[labelled], rows[labelled], strata)
            arguments = (rows[pool], np.empty((len(pool), 0)))
        else:  # the cache has no pixels, so their statistics are constant
            statistics = np.zeros((len(labelled), 4))
            reference = ImageReference.from_embeddings(
                self.values[labelled], statistics, strata, labelled
            )
            arguments = (np.zeros((len(pool), 2, 2, 1), np.uint8), self.values[pool])
        is_flagged = reference.inspect_inputs(*arguments).is_out_of_distribution
        return is_flagged, reference.compute_vectors(*arguments)

    def run_rounds(self, budget: int, seed: int, select: Selector) -> tuple[float, list[float]]:
        """Return the accuracy of `budget` random labels, and that of `select` after each round."""
        shuffled, step = np.random.default_rng(seed).permutation(self.pool), budget // ROUND_COUNT
        labelled, curve = shuffled[:step], []
        for _ in range(ROUND_COUNT):
            model, accuracy = self.fit_model(labelled)
            curve.append(accuracy)
            pool = np.setdiff1d(self.pool, labelled)
            is_flagged, vectors = self.inspect_pool(labelled, pool)
            pool, vectors = pool[~is_flagged], vectors[~is_flagged]
            second, first = np.sort(model.predict_proba(self.features[pool]))[:, -2:].T
            labelled = np.append(labelled, pool[select(second / first, vectors, step)])
        return self.fit_model(shuffled[:budget])[1], curve


def measure_label_share(
    simulation: Simulation, budget: int, select: Selector, seed_count: int = SEED_COUNT
) -> str:
    targets, curves = zip(
        *(simulation.run_rounds(budget, seed, select) for seed in range(seed_count)), strict=True
    )
    target, curve = np.mean(targets), np.mean(curves, axis=0)
    shares = np.arange(1, ROUND_COUNT + 1) / ROUND_COUNT
    share = np.interp(target, np.maximum.accumulate(curve), shares, right=np.nan)
    return f"{budget:,} | {target:.1%} | {curve[-1]:.1%} | {share:.0%}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Set | Labels | Random | `suggest` | Share of the labels to match random |")
    for argument in sys.argv[1:]:
        name, _, size = argument.rpartition(":")
        result = measure_label_share(Simulation(Path(name)), int(size), select_diverse)
        print(f"| {Path(name).stem} | {result} |", flush=True)
