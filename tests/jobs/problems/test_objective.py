from functools import partial

import numpy as np
import pytest
from scipy.special import softmax

from tests.jobs.helpers import create_phase
from trainshed_jobs.problems.classification.objective import ClassificationObjective
from trainshed_jobs.runtime.backend import keras


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("crossentropy", keras.losses.categorical_crossentropy),
        ("focal", partial(keras.losses.categorical_focal_crossentropy, alpha=1.0)),
        ("squared_error", keras.losses.mean_squared_error),
    ],
)
def test_loss_is_weighted_per_target_and_skips_missing_labels(name, oracle):
    random = np.random.default_rng(0)
    labels = np.stack([random.integers(0, 3, 40), random.integers(-1, 2, 40)], axis=1)
    logits = random.normal(size=(40, 5)).astype(np.float32)
    objective = ClassificationObjective(labels, [slice(0, 3), slice(3, 5)], (1, 0.5))
    phase = create_phase(loss=name, balance=False)

    targets = objective.build_targets(np.arange(40), objective.compute_label_weights(phase), phase)

    first = oracle(np.eye(3)[labels[:, 0]], softmax(logits[:, :3], axis=1))
    second = oracle(np.eye(2)[labels[:, 1]], softmax(logits[:, 3:], axis=1))
    expected = np.array(first) + 0.5 * np.array(second) * (labels[:, 1] >= 0)
    np.testing.assert_allclose(objective.compute_loss(targets, logits, phase), expected, rtol=1e-4)
