"""A weighted sum of several components' logits, with weights fitted on held-out predictions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import scipy

from trainshed.common.progress import log_progress
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.recipes.settings import Settings
from trainshed_jobs.problems.objective import Objective
from trainshed_jobs.recipes.encoded_table import Component, EncodedTable
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.training.saving import Calibration, stack_held_out

MAX_CELL_COUNT = 200_000
"""The weights are fitted on at most this many logits of each component."""
MIN_WEIGHT_SHARE = 0.05
"""A component with a smaller share of every target's weights is left out of the model."""
PRIOR_STRENGTH = 4.0
"""The penalty on unequal shares, in units of one example's mean loss."""


def blend_components(
    components: Sequence[Component],
    table: EncodedTable,
    snapshot: TableSnapshot,
    settings: Settings,
    objective: Objective,
) -> tuple[keras.Model, Calibration]:
    """Return the model from columns to blended logits. Each target has its own weights."""
    weights = np.empty((len(components), snapshot.output_count), np.float32)
    for index, target_slice in enumerate(snapshot.target_slices):
        held_out = [stack_held_out(each.logits, snapshot, index) for each in components]
        row_count = max(1, MAX_CELL_COUNT // (target_slice.stop - target_slice.start))
        weights[:, target_slice] = fit_blend_weights(
            np.stack([logits[:row_count] for logits, _ in held_out]),
            _create_loss_function(objective, index, held_out[0][1][:row_count]),
        )[:, None]
    if len(components) > 1:
        shares = zip(components, weights[:, 0] / weights[:, 0].sum(), strict=True)
        log_progress("Weights: " + ", ".join(f"{each.name} {share:.0%}" for each, share in shares))

    kept = [pair for pair in zip(components, weights, strict=True) if pair[1].any()]
    terms = [
        keras.layers.Rescaling(weight.tolist())(each.build_logits(table.encoder.output))
        for each, weight in kept
    ]
    output = keras.layers.Identity(name="logits")(sum(terms[1:], terms[0]))
    logits = {
        split: np.sum([weight * each.logits[split] for each, weight in kept], axis=0)
        for split in components[0].logits
    }
    return keras.Model(table.encoder.input, output), Calibration.fit(logits, snapshot, settings)


def _create_loss_function(
    objective: Objective, target_index: int, truth: np.ndarray
) -> Callable[[np.ndarray], float]:
    """An objective evaluates its first target, so this one gets only `target_index`."""
    target_slice = objective.target_slices[target_index]
    objective = replace(
        objective,
        labels=objective.labels[:, [target_index]],
        target_slices=[slice(0, target_slice.stop - target_slice.start)],
        loss_weights=(1,),
        truths=(objective.truths[target_index],),
    )
    return lambda logits: objective.evaluate_logits(logits, truth).loss


def fit_blend_weights(
    logits: np.ndarray, compute_loss: Callable[[np.ndarray], float]
) -> np.ndarray:
    """Return the non-negative weights (component_count,) that minimise the blend's mean loss.

    `logits` is (component_count, n, output_count). Each component is first scaled to its own
    lowest loss, so that overconfidence does not count against it.
    """
    component_count, row_count, _ = logits.shape
    uniform = np.full(component_count, 1 / component_count)
    if component_count == 1 or not row_count:
        return uniform
    logits = logits.astype(np.float64)

    def fit_scale(values: np.ndarray) -> float:
        return scipy.optimize.minimize_scalar(
            lambda scale: compute_loss(scale * values), bounds=(0.1, 3), options={"xatol": 0.02}
        ).x

    scales = np.array([fit_scale(values) for values in logits])

    def compute_objective(weights: np.ndarray) -> float:
        loss = compute_loss(np.einsum("c,cno->no", weights * scales, logits))
        penalty = PRIOR_STRENGTH * np.sum((weights / weights.sum() - uniform) ** 2)
        return np.log(max(loss, 0) + 1e-6) + penalty / row_count

    bounds = [(1e-3, 2)] * component_count
    options = {"eps": 1e-4, "ftol": 1e-5, "maxiter": 20}
    weights = scipy.optimize.minimize(compute_objective, uniform, bounds=bounds, options=options).x
    is_kept = weights >= MIN_WEIGHT_SHARE * weights.sum()
    return is_kept * scales * weights * weights.sum() / weights[is_kept].sum()
