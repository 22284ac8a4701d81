"""The named outputs of an exported model: its decision rules as TensorFlow operations."""

from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf

from trainshed.problems.model_card import IntervalRule, ModelCard, TargetRule

NamedTensors = dict[str, tf.Tensor]


def build_named_outputs(
    card: ModelCard, outputs: Sequence[tf.Tensor], input_names: Collection[str]
) -> list[NamedTensors]:
    """Apply each target's rule to its output. Each result starts with that output, unchanged.

    As in a prediction table, the names of a further target start with `TARGET.`. ONNX forbids an
    output with an input's name, so such a name gets a trailing underscore.
    """
    results: list[NamedTensors] = []
    for index, (rule, output) in enumerate(zip(card.targets, outputs, strict=True)):
        results.append({})
        for field, tensor in _apply_rule(rule, output).items():
            name = f"{rule.name}.{field}" if index else field
            while name in input_names:
                name += "_"
            results[-1][name] = tensor
    return results


def _apply_rule(rule: TargetRule, output: tf.Tensor) -> NamedTensors:
    if rule.interval:
        radius = _interpolate_radius(rule.interval, value := output[:, 0])
        return {"value": value, "lower": value - radius, "upper": value + radius}
    if rule.thresholds:
        return {"probabilities": output, "labels": output >= np.array(rule.thresholds, np.float32)}
    weighted = output * np.float32(np.divide(rule.decision_weights, max(rule.decision_weights)))
    indices = tf.argmax(weighted, axis=1)
    return {
        "probabilities": output,
        "label": tf.gather(rule.classes, indices),
        "confidence": tf.reduce_sum(output * tf.one_hot(indices, len(rule.classes)), axis=1),
    }


def _interpolate_radius(interval: IntervalRule, value: tf.Tensor) -> tf.Tensor:
    """`numpy.interp` as a sum of ramps."""
    if len(interval.values) == 1:
        return np.float32(interval.radii[0])
    widths = np.maximum(np.diff(interval.values), 1e-30).astype(np.float32)
    ramps = tf.clip_by_value(
        (value[:, None] - np.array(interval.values[:-1], np.float32)) / widths, 0, 1
    )
    return interval.radii[0] + tf.reduce_sum(ramps * np.float32(np.diff(interval.radii)), axis=1)
