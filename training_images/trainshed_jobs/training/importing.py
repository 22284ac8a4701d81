"""Wrap an existing Keras model, with its weights unchanged, as a saved model with a card."""

import shutil
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from trainshed.common.errors import InputError
from trainshed.common.finding import emit_findings
from trainshed.common.finding_kinds.evaluation import SCALING_INFERRED
from trainshed.config.importing import ImportSettings
from trainshed.datasets.schema import InputSchema
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.pipeline.model_records import build_predictions
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import HELD_OUT_SPLITS
from trainshed.problems.problem_type import ProblemType
from trainshed_jobs.modalities.importer import ModelImporter
from trainshed_jobs.runtime.backend import keras, ops
from trainshed_jobs.runtime.inference import compute_outputs
from trainshed_jobs.runtime.training_flags import clear_training_flags
from trainshed_jobs.training.saving import Calibration, TrainedModel, save_model

SCALING_SAMPLE_SIZE = 128
MIN_PROBABILITY, ACTIVATION_TOLERANCE = 1e-12, 1e-3


def load_original_model(file: Path, directory: Path) -> keras.Model:
    """Load a user's `.keras` file in Keras's safe mode, which runs no code from it."""
    try:
        copy = Path(shutil.copyfile(file, directory / "copy.keras"))
        clear_training_flags(copy)
        model = keras.saving.load_model(copy, compile=False, safe_mode=True)
        output_ranks = [len(tensor.shape) for tensor in model.outputs]
    except Exception as error:  # Keras and its file formats share no narrower base
        raise InputError(
            f"The model does not load as a built Sequential or functional Keras 3 model without "
            f"custom code: {str(error).partition('. ')[0][:500]}"
        ) from None
    if output_ranks != [2]:
        shapes = " and ".join(str(tensor.shape) for tensor in model.outputs)
        raise InputError(f"The model gives {shapes}. Expected one output of shape (None, count).")
    model.name = "imported_model"  # the user's name could collide with a layer's
    return model


def get_model_importer(snapshot: Snapshot) -> ModelImporter:
    return resolve_name(f"trainshed_jobs.modalities.{snapshot.modality}.importer:IMPORTER")


def wrap_model(
    model: keras.Model,
    schema: InputSchema,
    snapshot: Snapshot,
    settings: ImportSettings,
    problem_type: ProblemType[Any],
    output_directory: Path,
    coverage: float,
) -> tuple[TrainedModel, str | None]:
    """Save `model` between raw inputs and the problem type's outputs; also return the scaling."""
    names = _get_output_names(model, snapshot, settings)
    networks = get_model_importer(snapshot).connect_inputs(model, schema, settings)
    inputs = {split: snapshot.get_model_inputs(schema, split) for split in HELD_OUT_SPLITS}
    validation = snapshot.get_examples("validation")
    sample = np.arange(len(validation))[:: len(validation) // SCALING_SAMPLE_SIZE + 1]
    sample_outputs = {
        scaling: compute_outputs(network, inputs["validation"], sample)
        for scaling, network in networks.items()
    }
    to_logits = _select_logit_function(np.vstack([*sample_outputs.values()]), problem_type, names)

    def activate(outputs: np.ndarray) -> np.ndarray:
        return problem_type.apply_activation(ops.convert_to_numpy(to_logits(outputs)))

    def compute_loss(scaling: str | None) -> float:
        outputs = np.zeros((len(validation), len(names)), np.float32)
        outputs[sample] = activate(sample_outputs[scaling])
        card = _build_card(schema, snapshot, problem_type, names, outputs, coverage)
        predictions = build_predictions(snapshot, validation, card, outputs).select_rows(sample)
        encoded = problem_type.encode_predictions(predictions)
        return METRICS[problem_type.loss_metric].linearise(encoded).value

    scaling = next(iter(networks))
    if len(networks) > 1:
        losses = {name: compute_loss(name) for name in networks}
        scaling = min(losses, key=losses.__getitem__)
        listed = ", ".join(f"{name} {loss:.3g}" for name, loss in losses.items())
        message = f"`scaling` is {scaling}, which gives the lowest validation loss: {listed}."
        emit_findings([SCALING_INFERRED.create_finding(message)])
    network = networks[scaling]
    outputs = {split: activate(compute_outputs(network, inputs[split])) for split in inputs}
    card = _build_card(schema, snapshot, problem_type, names, outputs["validation"], coverage)
    identity = Calibration(np.ones(len(names)), np.zeros(len(names)), card, outputs)
    logit_network = keras.Model(network.input, to_logits(keras.tree.flatten(network.output)[0]))
    return save_model(logit_network, identity, snapshot, output_directory), scaling


def _get_output_names(
    model: keras.Model, snapshot: Snapshot, settings: ImportSettings
) -> tuple[str, ...]:
    target, width = snapshot.targets[0], model.outputs[0].shape[1]
    names = settings.classes or target.output_names
    if width != len(names) and (width, len(names), target.outputs) != (1, 2, ()):
        raise InputError(
            f"The model has {width} outputs, but {len(names)} are named: "
            f"{format_truncated_list(names)}. List its classes, in order, with `classes`."
        )
    if not set(names) & set(target.output_names):
        raise InputError(
            f"None of `classes` is in {snapshot.source}, which has "
            f"{format_truncated_list(target.output_names)}."
        )
    return names


def _select_logit_function(
    outputs: np.ndarray, problem_type: ProblemType[Any], names: tuple[str, ...]
) -> Callable[[Any], Any]:
    """Return the inverse of the model's final activation, given sample `outputs` (n, width).

    That is the function after which the problem type's activation reproduces `outputs`. If there
    is none, they are logits already.
    """
    outputs = outputs[np.isfinite(outputs).all(axis=1)]
    if not len(outputs):
        raise InputError("The model's outputs are NaN or infinite for all sampled examples.")
    is_probability = outputs.min() >= 0 and outputs.max() <= 1

    def expand(y: Any) -> Any:
        y = ops.cast(y, "float32")
        if y.shape[1] == len(names):
            return y
        return ops.concatenate([1 - y if is_probability else 0 * y, y], axis=1)  # binary

    def log(y: Any) -> Any:
        return ops.log(ops.maximum(y, MIN_PROBABILITY))

    inverses = (expand, lambda y: log(expand(y)), lambda y: log(expand(y)) - log(1 - expand(y)))
    for inverse in inverses:
        logits, expected = map(ops.convert_to_numpy, (inverse(outputs), expand(outputs)))
        if np.allclose(problem_type.apply_activation(logits), expected, atol=ACTIVATION_TOLERANCE):
            return inverse
    return inverses[1] if is_probability else expand


def _build_card(
    schema: InputSchema,
    snapshot: Snapshot,
    problem_type: ProblemType[Any],
    names: tuple[str, ...],
    validation_outputs: np.ndarray,
    coverage: float,
) -> ModelCard:
    """Return a card with the plain decision rule: the largest output, or thresholds of 0.5.

    Only what does not change a prediction, such as its interval, is fitted.
    """
    target = snapshot.targets[0]
    columns = [names.index(name) if name in names else -1 for name in target.output_names]
    aligned = np.pad(validation_outputs, [(0, 0), (0, 1)])[:, columns]
    is_finite, truth = (
        np.isfinite(aligned).all(axis=1),
        snapshot.get_examples("validation").truths[0],
    )
    rule = problem_type.fit_decision_rule(
        target, aligned[is_finite], truth[is_finite], problem_type.loss_metric, {}, coverage
    )
    plain_values = {"decision_weights": 1.0, "thresholds": 0.5}
    updates = {
        key: (value,) * len(names) for key, value in plain_values.items() if getattr(rule, key)
    }
    return ModelCard.from_rules(
        [rule.model_copy(update={"classes": names, **updates})],
        problem_type=problem_type.name,
        **dict(schema),
    )
