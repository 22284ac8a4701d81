"""Symmetric decision trees as arrays, and their evaluation with Keras's built-in operations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trainshed_jobs.runtime.backend import keras, ops


class Tree(NamedTuple):
    """All nodes of a level share one test, so a leaf's index has one bit per level.

    Bit `level` is set if `features[feature_indices[level]] > thresholds[level]`, so not for NaN.
    """

    feature_indices: list[int]
    thresholds: list[float]
    leaf_values: np.ndarray
    """Float32 (2 ** depth, output_count)."""


def build_forest(features: Any, trees: Sequence[Tree]) -> Any:
    """Map `features`, float32 (n, feature_count), to the sum of the trees, (n, output_count)."""
    shape = (max(1, *(len(tree.thresholds) for tree in trees)), len(trees))
    feature_indices, bit_values = np.zeros((2, *shape), np.int32)
    thresholds = np.zeros(shape, np.float32)
    for index, tree in enumerate(trees):
        depth = len(tree.thresholds)
        feature_indices[:depth, index] = tree.feature_indices
        thresholds[:depth, index] = tree.thresholds
        bit_values[:depth, index] = 2 ** np.arange(depth)

    # With examples on the last axis, gathering a feature copies contiguous memory.
    transposed = ops.transpose(features)
    leaf_counts = np.array([len(tree.leaf_values) for tree in trees], np.int32)
    leaf_indices = (np.cumsum(leaf_counts, dtype=np.int32) - leaf_counts)[:, None]
    for level in range(shape[0]):
        values = ops.take(transposed, feature_indices[level], axis=0)
        is_greater = ops.greater(values, thresholds[level, :, None])
        bits = ops.multiply(ops.cast(is_greater, "int32"), bit_values[level, :, None])
        leaf_indices = ops.add(bits, leaf_indices)

    leaf_values = np.concatenate([tree.leaf_values for tree in trees])
    leaves = keras.layers.Embedding(
        *leaf_values.shape, embeddings_initializer="zeros", trainable=False
    )
    leaves.build()
    leaves.set_weights([leaf_values])
    return ops.sum(leaves(ops.transpose(leaf_indices)), axis=1)
