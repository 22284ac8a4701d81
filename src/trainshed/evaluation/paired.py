"""Paired comparison of two models, which controls for per-example difficulty."""

import numpy as np

from trainshed.evaluation.verdict import Comparison
from trainshed.problems.evidence import Estimate
from trainshed.problems.intervals import compute_clustered_variance, compute_t_interval
from trainshed.problems.metric import Metric
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.problem_type import ProblemType

# With five groups, all favour one of two equal models with probability 1/32, above the 2.5% level.
MIN_GROUP_COUNT = 6


def compare_models[Encoded](
    problem_type: ProblemType[Encoded],
    challenger: Encoded,
    champion: Encoded,
    groups: np.ndarray,
    newer: np.ndarray,
    metric: Metric[Encoded],
) -> Comparison:
    """Compute the paired statistics for the promotion rule.

    `groups` is int (example_count,) and `newer` is bool (example_count,).
    """
    gains, null_variances, is_new_class, new_classes = problem_type.compute_loss_gains(
        challenger, champion
    )
    vetoes = problem_type.find_vetoes(challenger, champion, groups)
    # A champion that always predicts one class has a perfect recall on it, which means nothing.
    if vetoes and not problem_type.compare_with_baseline(champion, groups).beaten:
        vetoes = []
    return Comparison(
        champion=metric.estimate(champion, groups),
        difference=estimate_difference(challenger, champion, groups, metric),
        gain=estimate_mean_gain(gains, null_variances, is_new_class, groups),
        newer_gain=estimate_mean_gain(
            gains[newer], null_variances[newer], is_new_class[newer], groups[newer]
        ),
        champion_loss=METRICS[metric.loss_metric].linearise(champion).value,
        new_classes=new_classes,
        vetoes=vetoes,
    )


def estimate_difference[Encoded](
    first: Encoded, second: Encoded, groups: np.ndarray, metric: Metric[Encoded]
) -> Estimate:
    """Return the metric of `first` minus that of `second`, with a paired t interval."""
    first_metric, second_metric = metric.linearise(first), metric.linearise(second)
    variance = compute_clustered_variance(first_metric.influence - second_metric.influence, groups)
    return compute_t_interval(first_metric.value - second_metric.value, variance, groups)


def estimate_mean_gain(
    gains: np.ndarray, null_variances: np.ndarray, is_new_class: np.ndarray, groups: np.ndarray
) -> Estimate | None:
    """Return the mean gain in loss with a paired t interval over groups.

    All arguments have shape (example_count,). The result is None below `MIN_GROUP_COUNT` groups.
    Two details differ from the standard test. Examples marked `is_new_class` form a separate
    stratum: the champion's loss on them is deterministic, and treating it as noise would mask the
    gain. And `null_variances` gives a lower bound on the variance; see `LossGains`.
    """
    group_count = len(np.unique(groups))
    if group_count < MIN_GROUP_COUNT:
        return None
    stratum_means = np.bincount(is_new_class, gains) / np.maximum(np.bincount(is_new_class), 1)
    influence = (gains - stratum_means[is_new_class.astype(int)]) / len(gains)
    observed_variance, iid_variance = (
        compute_clustered_variance(influence, groups),
        influence @ influence,
    )
    # Apply the observed design effect of grouping to the null variance too.
    design_effect = (
        max(observed_variance / iid_variance, 1) if iid_variance else len(gains) / group_count
    )
    return compute_t_interval(
        gains.mean(),
        max(observed_variance, design_effect * null_variances.sum() / len(gains) ** 2),
        groups,
    )
