"""Measure `out_of_distribution` on cached embeddings.

Usage: python -m benchmarks.review KNOWN:FOREIGN[,FOREIGN]...
Each is a file of `benchmarks.embedding_sets`. The reference is fitted as in training, but without
the test split, whose images give the false alarms. The cache has no pixels, so this measures the
embedding check alone.
"""

import sys
from pathlib import Path

import numpy as np

from trainshed.monitoring.image import PIXEL_STATISTICS, ImageReference, select_reference_images


def fit_reference(embeddings: np.ndarray, labels: np.ndarray, splits: np.ndarray) -> ImageReference:
    strata = np.unique(labels, return_inverse=True)[1]
    rows = np.flatnonzero(select_reference_images(strata, splits == "train"))
    statistics = np.zeros((len(rows), len(PIXEL_STATISTICS)))
    return ImageReference.from_embeddings(embeddings[rows], statistics, strata[rows], rows)


def format_flagged_share(reference: ImageReference, embeddings: np.ndarray) -> str:
    pixels = np.zeros((len(embeddings), 2, 2, 1), np.uint8)
    is_flagged = reference.inspect_inputs(pixels, embeddings).is_out_of_distribution
    return f"{is_flagged.mean():.1%} of {len(embeddings):,}"


if __name__ == "__main__":
    print("| Trained on | False alarms | Foreign images | Caught |")
    for argument in sys.argv[1:]:
        known_file, _, foreign_files = argument.partition(":")
        known = dict(np.load(known_file))
        is_test = known["splits"] == "test"
        reference = fit_reference(**{name: array[~is_test] for name, array in known.items()})
        false_alarms = format_flagged_share(reference, known["embeddings"][is_test])
        for file in map(Path, foreign_files.split(",")):
            caught = format_flagged_share(reference, np.load(file)["embeddings"])
            print(f"| {Path(known_file).stem} | {false_alarms} | {file.stem} | {caught} |")
