"""Comparison of histograms that allows for a change in the class mix (label shift).

New inputs are compared with the mixture of the reference's classes that explains them best, so a
batch of one class differs only if it is unlike that class.
"""

from typing import NamedTuple

import numpy as np

EM_ITERATIONS = 200
SMOOTHING = 0.02
"""The same for all strata, so that a bin that none has does not favour the smallest."""


class Mixture(NamedTuple):
    shares: np.ndarray
    """The expected share of each bin, float (bin_count,)."""
    sample_size: float
    """The size of a plain sample that would estimate `shares` as precisely."""


def estimate_stratum_weights(reference: list[np.ndarray], observed: list[np.ndarray]) -> np.ndarray:
    """Return the maximum-likelihood share of each stratum in the new inputs, by EM.

    Each feature has a `reference` histogram per stratum, (stratum_count, bin_count), and an
    `observed` one, (bin_count,). A stratum with no reference examples gets the weight 0.
    """
    components = np.hstack(
        [
            counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) + SMOOTHING / counts.shape[1]
            for counts in reference
        ]
    )
    counts = np.concatenate(observed)
    weights = reference[0].sum(axis=1) / reference[0].sum()
    for _ in range(EM_ITERATIONS):
        weights = weights * (components @ (counts / (weights @ components))) / counts.sum()
    return weights


def mix_histograms(reference: np.ndarray, weights: np.ndarray) -> Mixture:
    """Mix the rows of `reference`, (stratum_count, bin_count), in the proportions `weights`."""
    sizes = np.maximum(reference.sum(axis=1), 1)
    return Mixture((weights / sizes) @ reference, float(1 / np.sum(weights**2 / sizes)))
