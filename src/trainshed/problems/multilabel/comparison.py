"""Paired statistics of multi-label models on the same examples, matching labels by name."""

import numpy as np
import scipy

from trainshed.problems.classification.comparison import (
    RECALL_TOLERANCE,
    VETO_SIGNIFICANCE_LEVEL,
    apply_holm_correction,
)
from trainshed.problems.classification.predictions import MIN_PROBABILITY
from trainshed.problems.evidence import Estimate, RandomBaseline, RecallVeto
from trainshed.problems.intervals import compute_baseline_margin, compute_wilson_interval
from trainshed.problems.metric import Linearisation
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.multilabel.predictions import IndicatorPredictions
from trainshed.problems.problem_type import LossGains


def compare_with_baseline(predictions: IndicatorPredictions, groups: np.ndarray) -> RandomBaseline:
    """Test the log loss against that of the best constant probabilities: the labels' frequencies.

    No model that ignores its input does better. Labels that the model lacks are left out.
    """
    known = slice(predictions.known_count)
    truth, probabilities = predictions.truth[:, known], predictions.probabilities[:, known]
    model, baseline = (
        IndicatorPredictions(predictions.labels[known], known.stop, truth, truth, values)
        for values in (probabilities, truth.mean(axis=0, keepdims=True))
    )
    baseline_losses = baseline.compute_log_losses()
    gain = Linearisation.from_mean(baseline_losses - model.compute_log_losses())
    margin = compute_baseline_margin(gain.influence, groups)
    return RandomBaseline(
        metric="binary_log_loss",
        score=METRICS["binary_log_loss"].estimate(model, groups),
        chance=baseline_losses.mean(),
        by_luck=max(0, baseline_losses.mean() - margin),
        beaten=bool(gain.value > margin),
    )


def compute_loss_gains(
    challenger: IndicatorPredictions, champion: IndicatorPredictions
) -> LossGains:
    """Return each example's gain in log loss over all labels.

    The null variance is that of the gain if each label were drawn with the models' mean log-odds,
    so overconfidence on a test set without errors is no significant gain.
    """
    shared, *columns = np.intersect1d(
        challenger.labels[: challenger.known_count],
        champion.labels[: champion.known_count],
        return_indices=True,
    )
    first, second = (
        scipy.special.logit(
            model.probabilities[:, indices].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        )
        for model, indices in zip((challenger, champion), columns, strict=True)
    )
    mixture = scipy.special.expit((first + second) / 2)
    is_new = np.isin(champion.labels, challenger.labels[: challenger.known_count])
    is_new &= ~np.isin(champion.labels, shared)
    return LossGains(
        gains=champion.compute_log_losses() - challenger.compute_log_losses(),
        null_variances=(mixture * (1 - mixture) * (first - second) ** 2).sum(axis=1, dtype=float),
        is_new_class=champion.truth[:, is_new].any(axis=1),
        new_classes=[champion.labels[label] for label in np.flatnonzero(is_new)],
    )


def find_recall_vetoes(
    challenger: IndicatorPredictions, champion: IndicatorPredictions, groups: np.ndarray
) -> list[RecallVeto]:
    """Return the labels with lower recall and F1 and significantly more errors, by p-value.

    Recall alone would veto a challenger whose threshold merely trades it for precision.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    columns = {name: label for label, name in enumerate(champion.labels)}
    pairs = [
        (label, columns[challenger.labels[label]])
        for label in np.flatnonzero(challenger.truth.any(axis=0)).tolist()
    ]
    wins, losses = np.zeros((2, len(pairs)), int)
    for index, (label, other) in enumerate(pairs):
        truth = challenger.truth[:, label]
        change = 1.0 * (challenger.predicted[:, label] == truth) - (
            champion.predicted[:, other] == truth
        )
        totals = np.bincount(group_indices, change)
        wins[index], losses[index] = np.sum(totals > 0), np.sum(totals < 0)
    p_values = apply_holm_correction(
        scipy.special.bdtr(wins, wins + losses, 0.5), min_p_values=0.5 ** (wins + losses)
    )
    vetoes = []
    for index in np.flatnonzero(p_values <= VETO_SIGNIFICANCE_LEVEL).tolist():
        label, other = pairs[index]
        recall = estimate_recall(challenger, label, groups)
        champion_recall = champion.predicted[champion.truth[:, other], other].mean()
        f1_drop = champion.linearise_f1([other]).value - challenger.linearise_f1([label]).value
        if min(champion_recall - recall.value, f1_drop) > RECALL_TOLERANCE:
            vetoes.append(
                RecallVeto(
                    name=challenger.labels[label],
                    champion_recall=champion_recall,
                    challenger_recall=recall,
                    p_value=p_values[index],
                )
            )
    return sorted(vetoes, key=lambda veto: veto.p_value)


def estimate_recall(predictions: IndicatorPredictions, label: int, groups: np.ndarray) -> Estimate:
    """Return the recall of the index `label`, which must have an example."""
    rows = predictions.truth[:, label]
    recall = Linearisation.from_mean(predictions.predicted[rows, label])
    return compute_wilson_interval(recall, 0 * groups[rows], groups[rows])
