"""Simulated models of every problem type."""

from typing import NamedTuple

import numpy as np

from trainshed.config.targets import TargetSettings
from trainshed.datasets.label_sets import EMPTY_SET, format_label_sets
from trainshed.problems.model_card import TargetRule
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import PROBLEM_TYPES


class SimulatedModel(NamedTuple):
    rule: TargetRule
    predictions: Predictions


def encode_cells(problem_type_name, cells):
    values, indices = np.unique(cells, return_inverse=True)
    return PROBLEM_TYPES[problem_type_name].encode_target(
        TargetSettings(name="y"), values.tolist(), indices
    )


def fit_model(problem_type_name, cells, logits, metric=None, min_recall=None):
    """Calibrate `logits`, fit the decision rule and predict, all on the same examples."""
    problem_type, encoded = PROBLEM_TYPES[problem_type_name], encode_cells(problem_type_name, cells)
    metric = metric or problem_type.select_default_metric(np.bincount(encoded.labels))
    scale, bias = problem_type.fit_calibration(logits, encoded.truth, encoded.truth)
    outputs = problem_type.apply_activation(scale * logits + bias)
    rule = problem_type.fit_decision_rule(
        encoded.target, outputs, encoded.truth, metric, min_recall or {}
    )
    ids = np.arange(len(cells)).astype(str)
    return SimulatedModel(
        rule, problem_type.build_predictions(encoded.target, rule, ids, encoded.truth, outputs)
    )


def format_cells(indicators, labels="abc"):
    return [text or EMPTY_SET for text in format_label_sets(indicators, labels).tolist()]


def simulate_model(problem_type_name, separation, groups, seed=0):
    """Return a model whose skill grows with `separation`. The labels do not depend on `seed`."""
    rng, count = np.random.default_rng(seed + 1), groups.max() + 1
    noise = 0.9 * rng.normal(size=(count, 3))[groups] + 0.4 * rng.normal(size=(len(groups), 3))
    rng = np.random.default_rng(0)
    if problem_type_name == "classification":
        labels = rng.choice(3, count, p=[0.5, 0.3, 0.2])[groups]
        cells, logits = labels.astype(str), separation * np.eye(3)[labels] + noise
    elif problem_type_name == "multilabel":
        indicators = (rng.random((count, 3)) < [0.5, 0.3, 0.2])[groups]
        cells, logits = format_cells(indicators), separation * indicators + noise
    else:
        values = rng.normal(size=count)[groups]
        cells = (50 + 10 * values).astype(str)
        logits = (values[:, None] + noise[:, :1] / separation) / (1 + separation**-2)
    return fit_model(problem_type_name, cells, logits)
