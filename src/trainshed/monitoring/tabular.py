"""A table's reference: the known values and the distribution of each input column."""

from typing import Self

import numpy as np

from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.monitoring.features import (
    FIRST_REGULAR_BIN,
    MISSING_BIN,
    UNKNOWN_BIN,
    Feature,
)
from trainshed.monitoring.reference import (
    EmbedFunction,
    InputReference,
    Inspection,
    count_by_stratum,
    get_strata,
    sample_rows,
)
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import HELD_OUT_SPLITS

FALSE_ALARM_RATE = 0.02
MAX_REFERENCE_ROWS, MAX_SAMPLED_ROWS = 50_000, 2048


class TableReference(InputReference):
    """A row is out of distribution if it has a missing or unknown value where those are rare.

    `arrays["alarms"]`, bool (column_count, 2), selects each column's missing and unknown bins.
    """

    uses_embeddings = False

    @classmethod
    def fit(cls, snapshot: TableSnapshot, card: ModelCard, embed: EmbedFunction) -> Self:
        held_out = np.concatenate([snapshot.get_rows(split) for split in HELD_OUT_SPLITS])
        strata = get_strata(snapshot, HELD_OUT_SPLITS)
        return cls.from_rows(card.columns, snapshot.get_rows("train"), held_out, strata)

    @classmethod
    def from_rows(
        cls,
        columns: tuple[Column, ...],
        train: np.ndarray,
        held_out: np.ndarray,
        strata: np.ndarray,
    ) -> Self:
        """`train` defines what is known; `held_out` shows how often new rows depart from it."""
        features = [_create_feature(column, train[column.name]) for column in columns]
        rows = sample_rows(len(held_out), MAX_REFERENCE_ROWS)
        counts = count_by_stratum(features, [held_out[c.name][rows] for c in columns], strata[rows])
        rates = counts.sum(axis=0).reshape(len(features), -1)[:, :FIRST_REGULAR_BIN] / len(rows)
        # A small held-out set can lack the missing values that the model was trained on.
        rates[:, MISSING_BIN] = np.maximum(
            rates[:, MISSING_BIN],
            [f.find_in_bins(train[f.name], missing=True, unknown=False).mean() for f in features],
        )
        order, alarms = np.argsort(rates, axis=None), np.zeros(rates.size, bool)
        alarms[order] = np.cumsum(rates.ravel()[order]) <= FALSE_ALARM_RATE
        return cls(features, counts, {"alarms": alarms.reshape(rates.shape)})

    def inspect_inputs(self, inputs: np.ndarray, embeddings: np.ndarray) -> Inspection:
        is_flagged = np.zeros(len(inputs), bool)
        for feature, alarms in zip(self.features, self.arrays["alarms"].tolist(), strict=True):
            is_flagged |= feature.find_in_bins(
                inputs[feature.name], missing=alarms[MISSING_BIN], unknown=alarms[UNKNOWN_BIN]
            )
        rows = sample_rows(len(inputs), MAX_SAMPLED_ROWS)
        return Inspection(is_flagged, [f.count_bins(inputs[f.name][rows]) for f in self.features])

    def compute_vectors(self, inputs: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        """Encode a number by its interpolated quantile, and a text by its one-hot bin."""
        parts = []
        for feature in self.features:
            values = inputs[feature.name]
            if feature.kind == "text":
                parts.append(np.eye(feature.bin_count)[feature.assign_bins(values)] / 2)
            elif feature.edges:
                knots = np.unique([*feature.edges, *feature.bounds])
                quantiles = np.interp(values, knots, np.linspace(0, 1, len(knots)))
                parts.append(np.nan_to_num(quantiles, nan=-0.5)[:, None])
        return np.hstack([np.zeros((len(inputs), 1)), *parts], dtype=np.float32)

    def describe_feature(self, feature: Feature) -> str:
        return f"the column {feature.name!r}"

    def describe_unknown(self, feature: Feature) -> str:
        if feature.kind == "text":
            return "has a value that training never saw"
        return "is far outside its training range"


def _create_feature(column: Column, values: np.ndarray) -> Feature:
    if column.kind == "text":
        return Feature.from_texts(column.name, values)
    if column.kind == "time":  # later dates are expected, so none is unknown
        return Feature(name=column.name, kind="number")
    return Feature.from_numbers(column.name, values)
