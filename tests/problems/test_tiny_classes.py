import numpy as np

from trainshed.problems.classification.calibration import fit_decision_weights
from trainshed.problems.classification.scoring import select_default_metric


def test_tiny_class_does_not_change_the_default_metric():
    assert select_default_metric([1000, 1050, 8]) == "accuracy"
    assert select_default_metric([1000, 8]) == "balanced_accuracy"
    assert select_default_metric([1000, 1050, 200]) == "balanced_accuracy"


def test_tiny_class_gets_extra_weight_only_from_min_recall():
    labels = np.repeat([0, 1, 2], [400, 100, 2])
    arguments = np.tile([0.797, 0.199, 0.004], (502, 1)), labels, "abc", "balanced_accuracy"
    assert np.allclose(fit_decision_weights(*arguments, {}), [1, 4, 1])
    assert fit_decision_weights(*arguments, {"c": 0.9})[2] > 100
