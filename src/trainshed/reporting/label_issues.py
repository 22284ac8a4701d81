"""The training examples most likely to be mislabelled, from out-of-fold predictions."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from trainshed.common.csv_text import escape_formula
from trainshed.common.progress import track_progress
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.recipes.embeddings import EmbeddingRows

ROWS_PER_CHUNK = 8192
MAX_LABEL_ISSUES = 1000


class LabelIssue(NamedTuple):
    row: int
    input: str
    label: str
    likelier: str
    doubt: float
    """Score of `likelier` minus score of `label`: near 1 if mislabelled, near −1 if correct."""


def compute_leave_one_out_scores(
    features: np.ndarray | EmbeddingRows, labels: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield leave-one-out ridge regression scores, float (chunk_size, class_count).

    `features` is (example_count, feature_count) and `labels` is int (example_count,). One fit
    suffices: with hᵢ = wᵢ xᵢᵀ(XᵀWX + λI)⁻¹xᵢ, the score without example i is (ŷᵢ − hᵢyᵢ) / (1 − hᵢ)
    (Allen's PRESS, 1974). The weights W balance the classes, so that examples of a rare class are
    not flagged for their rarity.
    """
    counts = np.bincount(labels)
    weights = 1 / counts[labels]

    def iterate_chunks(dtype: type) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for start in range(0, len(labels), ROWS_PER_CHUNK):
            rows = slice(start, start + ROWS_PER_CHUNK)
            x: np.ndarray = features[rows].astype(dtype)
            x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)
            yield np.pad(x, ((0, 0), (0, 1)), constant_values=1), labels[rows], weights[rows]
            advance(len(x))

    width = features.shape[1] + 1
    gram, moments = np.zeros((width, width)), np.zeros((len(counts), width))
    with track_progress("Checking the labels", 2 * len(labels)) as advance:
        for x, y, w in iterate_chunks(np.float64):
            moments += scipy.sparse.csr_array((w, (y, range(len(y)))), (len(counts), len(y))) @ x
            x *= np.sqrt(w)[:, None]
            gram += x.T @ x
        inverse = np.linalg.inv(gram + weights.mean() * np.eye(width))
        # Only the inverse needs double precision.
        coefficients, inverse = (inverse @ moments.T).astype(np.float32), inverse.astype(np.float32)
        for x, y, w in iterate_chunks(np.float32):
            scores, leverage = x @ coefficients, w * np.einsum("ij,ij->i", x @ inverse, x)
            scores[range(len(y)), y] -= leverage
            yield scores / (1 - leverage[:, None])


def find_label_issues(snapshot: Snapshot, features: np.ndarray | EmbeddingRows) -> list[LabelIssue]:
    """Rank training examples by how likely they are mislabelled, most likely first.

    `features`, (example_count, feature_count), must come from a backbone that was not trained on
    these labels.
    """
    train = snapshot.get_examples("train")
    margins: list[float] = []
    alternatives: list[int] = []
    for scores in compute_leave_one_out_scores(features, train.labels):
        label_cells = (
            np.arange(len(scores)),
            train.labels[len(margins) : len(margins) + len(scores)],
        )
        label_scores = scores[label_cells]
        scores[label_cells] = -np.inf
        margins += (scores.max(axis=1) - label_scores).tolist()
        alternatives += scores.argmax(axis=1).tolist()
    names = snapshot.classes
    return [
        LabelIssue(
            row,
            str(train.inputs[row]),
            names[train.labels[row]],
            names[alternatives[row]],
            margins[row],
        )
        for row in np.argsort(margins)[::-1][:MAX_LABEL_ISSUES].tolist()
    ]


def encode_label_issues_csv(label_issues: list[LabelIssue]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(LabelIssue._fields[1:])
    for issue in label_issues:
        writer.writerow(
            [*map(escape_formula, (issue.input, issue.label, issue.likelier)), f"{issue.doubt:.3f}"]
        )
    return text.getvalue().encode(errors="backslashreplace")
