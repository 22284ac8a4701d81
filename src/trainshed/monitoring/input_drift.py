"""Drift of the inputs: each feature's histogram against the reference's.

As for predictions, a difference must be both statistically significant and large.
"""

from typing import NamedTuple

import numpy as np
import scipy

from trainshed.monitoring.features import FIRST_REGULAR_BIN, MISSING_BIN, UNKNOWN_BIN, Feature
from trainshed.monitoring.reference import InputReference
from trainshed.problems.label_shift import Mixture, estimate_stratum_weights, mix_histograms

SIGNIFICANCE_LEVEL = 0.005
"""For all tests of a run together, by the Bonferroni correction."""
TESTS_PER_FEATURE = 3
MAX_MIX_ESTIMATES = 4
MIN_ANOMALY_EXCESS = 0.1
MIN_DISTANCE = 0.2
"""The total variation distance of two normal distributions half a standard deviation apart."""


class FeatureDrift(NamedTuple):
    feature: str
    distance: float
    """The total variation distance from the reference, from 0 to 1."""
    missing_share: float
    unknown_share: float
    cause: str | None
    """A description of the drift, or None if there is none."""


def detect_input_drift(reference: InputReference, counts: np.ndarray) -> list[FeatureDrift]:
    """Test `counts`, the new inputs' concatenated histograms."""
    by_stratum, observed = map(reference.split_by_feature, (reference.counts, counts))
    level = SIGNIFICANCE_LEVEL / (TESTS_PER_FEATURE * len(reference.features))
    trusted = list(range(len(observed)))
    # A drifted feature distorts the estimated class mix, which would implicate the others.
    for _ in range(MAX_MIX_ESTIMATES):
        weights = estimate_stratum_weights(
            [by_stratum[index] for index in trusted], [observed[index] for index in trusted]
        )
        results = [
            _compare_feature(reference, feature, mix_histograms(expected, weights), actual, level)
            for feature, expected, actual in zip(
                reference.features, by_stratum, observed, strict=True
            )
        ]
        drifted = [index for index in trusted if results[index].cause]
        if not drifted or len(trusted) == 1:
            break
        trusted.remove(max(drifted, key=lambda index: results[index].distance))
    return results


def _compare_feature(
    reference: InputReference, feature: Feature, mixture: Mixture, counts: np.ndarray, level: float
) -> FeatureDrift:
    shares, expected = counts / counts.sum(), mixture.shares
    table = np.stack([counts, expected * mixture.sample_size])
    distance = float(np.abs(shares - expected).sum() / 2)

    def is_in_excess(index: int) -> bool:
        collapsed = np.column_stack([table[:, index], np.delete(table, index, axis=1).sum(axis=1)])
        is_large = shares[index] - expected[index] >= MIN_ANOMALY_EXCESS
        return is_large and _compute_p_value(collapsed) < level

    def describe_share(index: int, predicate: str) -> str:
        return f"{predicate} in {shares[index]:.0%} of the inputs, against {expected[index]:.0%}"

    cause = None
    if is_in_excess(MISSING_BIN):
        cause = describe_share(MISSING_BIN, "is empty")
    elif is_in_excess(UNKNOWN_BIN):
        cause = describe_share(UNKNOWN_BIN, reference.describe_unknown(feature))
    elif distance >= MIN_DISTANCE and _compute_p_value(table) < level:
        shift = _get_mean_bin(shares) - _get_mean_bin(expected)
        index = int(np.argmax(np.abs(shares - expected)))
        if shift > 0 or not feature.is_one_sided:
            cause = describe_share(index, _describe_bin(reference, feature, index))
        if cause and feature.kind == "number" and abs(shift) >= 1:
            direction = "higher" if shift > 0 else "lower"
            cause = f"is {direction}: {distance:.0%} of the inputs moved to another decile"
    return FeatureDrift(
        feature.name,
        distance,
        float(shares[MISSING_BIN]),
        float(shares[UNKNOWN_BIN]),
        cause and f"{reference.describe_feature(feature)} {cause}",
    )


def _compute_p_value(table: np.ndarray) -> float:
    """G-test of a (2, bin_count) table. Unlike Pearson's, one rare input cannot fail it."""
    table = table[:, table.sum(axis=0) > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = 2 * scipy.special.rel_entr(table, expected).sum()
    return float(scipy.special.chdtrc(table.shape[1] - 1, statistic))


def _get_mean_bin(shares: np.ndarray) -> float:
    regular = shares[FIRST_REGULAR_BIN:]
    return float(regular @ np.arange(len(regular)) / (regular.sum() or 1))


def _describe_bin(reference: InputReference, feature: Feature, index: int) -> str:
    if index < FIRST_REGULAR_BIN:
        return "is empty" if index == MISSING_BIN else reference.describe_unknown(feature)
    position = index - FIRST_REGULAR_BIN
    if feature.kind == "text":
        is_shared = index == feature.bin_count - 1 and len(feature.categories) > position + 1
        return "has a rare value" if is_shared else f"is {feature.categories[position]!r}"
    limits = [f"above {edge:.4g}" for edge in feature.edges[:position][-1:]]
    limits += [f"at most {edge:.4g}" for edge in feature.edges[position:][:1]]
    return f"is {' and '.join(limits) or 'present'}"
