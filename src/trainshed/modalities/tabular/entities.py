"""Detect a column that identifies an entity, such as a customer, which has several rows."""

from collections.abc import Iterator

import numpy as np

from trainshed.datasets.quick_model import bin_categories
from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.identifiers import (
    ID_NAME_PATTERN,
    MIN_UNIQUE_FRACTION,
    exceeds_integer_precision,
    has_only_integers,
)
from trainshed.modalities.tabular.identity import count_distinct
from trainshed.modalities.tabular.values import Categorical, Features

MIN_ENTITY_COUNT = 20
"""With fewer values, a test split of whole values is too small."""
MIN_UNNAMED_ENTITY_COUNT = 50
REFERENCE_COUNT, QUERY_COUNT, MAX_CATEGORY_COUNT = 8_000, 1_000, 8
MIN_SCORE_DROP, MIN_Z_SCORE = 0.03, 3
MIN_AGREEMENT, CONSTANT_LABEL_AGREEMENT = 0.05, 0.8
"""Cohen's kappa of the labels of two rows with one value."""
MIN_MEASUREMENT_AGREEMENT = 0.5
"""For an integer column without an identifier's name, which is usually a measurement."""


def list_entity_candidates(features: Features) -> Iterator[Column]:
    """Yield the text and integer columns with many repeated values."""
    for column, values in features.items():
        if column.kind == "time":
            continue
        if isinstance(values, Categorical):
            count, row_count = len(values.categories), len(values.codes)
        elif has_only_integers(values):
            count, row_count = count_distinct(values.view(np.uint32)), len(values)
        else:
            continue
        is_named = ID_NAME_PATTERN.search(column.name)
        is_inexact = (
            is_named and isinstance(values, np.ndarray) and exceeds_integer_precision(values)
        )
        min_count = MIN_ENTITY_COUNT if is_named else MIN_UNNAMED_ENTITY_COUNT
        if is_inexact or min_count <= count < MIN_UNIQUE_FRACTION * row_count:
            yield column


def is_memorisable(
    column: Column, entities: np.ndarray, features: Features, labels: np.ndarray
) -> bool:
    """Return whether a model scores higher on entities that it has trained on than on new ones.

    It does if each entity has one label. Otherwise the test is a nearest-neighbour classifier on
    the other columns, with and without the entity's own rows. `entities` is a uint64 hash per row,
    0 for none, and the rows are distinct and in pseudo-random order.
    """
    rows = np.flatnonzero(entities)
    rows = rows[np.argsort(entities[rows], kind="stable")][:REFERENCE_COUNT]  # whole entities
    entities, labels = entities[rows], labels[rows]
    is_pair = entities[1:] == entities[:-1]
    if is_pair.sum() < MIN_ENTITY_COUNT:
        return False
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    agreement = ((labels[1:] == labels[:-1])[is_pair].mean() - chance) / max(1 - chance, 1e-9)
    is_measurement = column.kind == "number" and not ID_NAME_PATTERN.search(column.name)
    if agreement < (MIN_MEASUREMENT_AGREEMENT if is_measurement else MIN_AGREEMENT):
        return False
    others = [values for other, values in features.items() if other != column]
    if not others:
        return False
    if agreement >= CONSTANT_LABEL_AGREEMENT and not is_measurement:
        return True

    vectors = np.hstack([_encode_column(values, rows) for values in others])
    queries = np.arange(len(rows))[:: -(-len(rows) // QUERY_COUNT)]
    distances = np.square(vectors).sum(axis=1) - 2 * vectors[queries] @ vectors.T
    distances[np.arange(len(queries)), queries] = np.inf
    nearest = distances.argmin(axis=1)
    distances[entities[queries, None] == entities] = np.inf
    drops = 1.0 * (labels[nearest] == labels[queries])
    drops -= labels[distances.argmin(axis=1)] == labels[queries]
    return drops.mean() >= max(MIN_SCORE_DROP, MIN_Z_SCORE * drops.std() / len(drops) ** 0.5)


def _encode_column(values: np.ndarray | Categorical, rows: np.ndarray) -> np.ndarray:
    """Return float32 of shape (len(rows), width): one-hot categories, or standardised ranks."""
    if isinstance(values, Categorical):
        bins = bin_categories(values.codes[rows], MAX_CATEGORY_COUNT)
        return np.eye(bins.max() + 1, dtype=np.float32)[bins]
    ranks = np.searchsorted(np.sort(values[rows]), values[rows])
    return ((ranks - ranks.mean()) / (ranks.std() or 1)).astype(np.float32)[:, None]
