"""Calibration and saving of a trained network, and verification of the saved file."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

import numpy as np

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.model_card import ModelCard, TargetRule
from trainshed.problems.predictions import HELD_OUT_SPLITS
from trainshed.problems.problem_type import DEFAULT_COVERAGE, PROBLEM_TYPES, get_problem_type
from trainshed.recipes.settings import Settings
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import compute_outputs, iterate_layers, select_batch_size
from trainshed_jobs.runtime.training_flags import clear_training_flags
from trainshed_jobs.training.reference import CachedTrunk, write_input_reference

# Cached activations are rounded to float16, which changes a probability by about 0.0001.
PROBABILITY_TOLERANCE = 0.005
NEAR_TIE_RATIO = 0.95


@dataclass(frozen=True)
class TrainedModel:
    model_file: Path
    parameter_count: int
    probabilities: dict[str, np.ndarray]


@dataclass(frozen=True)
class Calibration:
    """Outputs are activation(scale * logits + bias); both arrays are (output_count,)."""

    scale: np.ndarray
    bias: np.ndarray
    card: ModelCard
    probabilities: dict[str, np.ndarray]
    trunk: CachedTrunk | None = None

    @classmethod
    def fit(cls, logits: dict[str, np.ndarray], snapshot: Snapshot, settings: Settings) -> Self:
        """Fit on validation. `logits` maps each held-out split to (n, output_count).

        Out-of-fold logits of the training split, if `logits` has them, also fit scale and bias.
        """
        problem_type = get_problem_type(settings.metric)
        scale, bias = np.empty((2, snapshot.output_count))
        probabilities = {split: np.empty_like(values) for split, values in logits.items()}
        rules: list[TargetRule] = []
        train, validation = snapshot.get_examples("train"), snapshot.get_examples("validation")
        for index, target in enumerate(snapshot.targets):
            target_slice, strata = snapshot.target_slices[index], train.target_labels[:, index]
            is_labelled = validation.target_labels[:, index] >= 0
            labels = validation.truths[index][is_labelled]
            scale[target_slice], bias[target_slice] = problem_type.fit_calibration(
                *stack_held_out(logits, snapshot, index),
                train.truths[index][strata >= 0],
            )
            for split, values in logits.items():
                probabilities[split][:, target_slice] = problem_type.apply_activation(
                    scale[target_slice] * values[:, target_slice] + bias[target_slice]
                )
            metric, min_recall = settings.metric, settings.min_recall
            if rules:  # the project's metric and `min_recall` apply to the first target only
                sizes = np.bincount(strata[strata >= 0])
                metric, min_recall = problem_type.select_default_metric(sizes.tolist()), {}
            outputs = probabilities["validation"][is_labelled, target_slice]
            rules.append(
                problem_type.fit_decision_rule(
                    target,
                    outputs,
                    labels,
                    metric,
                    min_recall,
                    settings.coverage or DEFAULT_COVERAGE,
                )
            )
        card = ModelCard.from_rules(
            rules,
            problem_type=problem_type.name,
            input_shape=settings.input_shape,
            columns=snapshot.columns,
            white=snapshot.white_level,
        )
        return cls(scale, bias, card, probabilities)


def stack_held_out(
    logits: dict[str, np.ndarray], snapshot: Snapshot, target_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return one target's logits and true values on the labelled examples that may be fitted to.

    These are the validation split and, if `logits` has out-of-fold values, the training split.
    """
    logit_parts, truth_parts = [], []
    for split in (name for name in ("validation", "train") if name in logits):
        examples = snapshot.get_examples(split)
        is_labelled = examples.target_labels[:, target_index] >= 0
        logit_parts.append(logits[split][is_labelled, snapshot.target_slices[target_index]])
        truth_parts.append(examples.truths[target_index][is_labelled])
    return np.concatenate(logit_parts), np.concatenate(truth_parts)


def clone_with_weights(model: keras.Model) -> keras.Model:
    """Return a copy of `model` with equal weights in new variables."""
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    for layer in iterate_layers(copy):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # it caches its statistics outside its weights
    return copy


def copy_weights(source: keras.Model, target: keras.Model) -> None:
    for layer in source.layers:
        if layer.weights:
            target.get_layer(layer.name).set_weights(layer.get_weights())


def save_model(
    network: keras.Model, calibration: Calibration, snapshot: Snapshot, output_directory: Path
) -> TrainedModel:
    """Save `network`, which maps raw inputs to float32 logits, with its calibration and card."""
    factors = (calibration.scale.tolist(), calibration.bias.tolist())
    logits = keras.layers.Rescaling(*factors, name="calibrate")(network.output)
    build_outputs = resolve_name(PROBLEM_TYPES[calibration.card.problem_type].build_outputs)
    outputs = build_outputs(logits, snapshot.target_slices)
    model_file = output_directory / "model.keras"
    keras.Model(network.input, outputs, name="classifier").save(model_file)
    clear_training_flags(model_file)
    calibration.card.write_to_archive(model_file)

    reloaded = keras.saving.load_model(model_file, compile=False)
    probabilities = {
        split: _verify_probabilities(reloaded, calibration, snapshot, split)
        for split in HELD_OUT_SPLITS
    }
    write_input_reference(model_file, reloaded, calibration.card, snapshot, calibration.trunk)
    return TrainedModel(model_file, reloaded.count_params(), probabilities)


def _verify_probabilities(
    model: keras.Model, calibration: Calibration, snapshot: Snapshot, split: str
) -> np.ndarray:
    """Return probabilities (n, output_count), recomputed by `model` wherever classes nearly tie.

    Recomputing every example would repeat the backbone's forward pass for each candidate.
    """
    card, probabilities = calibration.card, calibration.probabilities[split].copy()
    problem_type, closeness = PROBLEM_TYPES[card.problem_type], np.zeros(len(probabilities))
    for target, part in zip(card.targets, card.split_by_target(probabilities), strict=True):
        closeness = np.maximum(closeness, problem_type.compute_decision_closeness(target, part))
    count = max(select_batch_size(model, 1), np.count_nonzero(closeness > NEAR_TIE_RATIO))
    rows = np.sort(np.argsort(-closeness)[:count])
    inputs = snapshot.get_model_inputs(card, split)
    recomputed = compute_outputs(model, inputs, rows)
    tolerance = PROBABILITY_TOLERANCE * card.get_output_scales()
    if not (np.abs(recomputed - probabilities[rows]) <= tolerance).all():
        return compute_outputs(model, inputs)
    probabilities[rows] = recomputed
    return probabilities
