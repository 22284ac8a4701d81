"""Encoders from a table's columns to features, built from Keras's built-in layers."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from trainshed.common.errors import InputError
from trainshed.modalities.tabular.input_names import get_model_input_names
from trainshed_jobs.modalities.tabular.calendar_features import compute_calendar_feature
from trainshed_jobs.runtime.backend import ON_TENSORFLOW, keras, ops

DEFAULT_MAX_CATEGORIES = 100
MAX_CATEGORY_LENGTH = 200

FeatureKey = tuple[str, str | None]
"""A column's name and, for a time column, the name of a calendar feature."""


class ColumnInputs(NamedTuple):
    """A Keras input of shape (n,) for each column, and the training rows' statistics."""

    inputs: dict[str, Any]
    numeric_tensors: dict[FeatureKey, Any]
    numeric_values: dict[FeatureKey, np.ndarray]
    """Each numeric feature's non-missing values, float64 (count,). Never empty."""
    columns_with_missing: set[FeatureKey]
    """The numeric features that have missing values."""
    vocabularies: dict[str, list[str]]

    @classmethod
    def from_rows(
        cls,
        rows: np.ndarray,
        calendar_features: Mapping[str, list[str]],
        max_categories: int,
        min_count: int,
    ) -> Self:
        """`rows` is a structured array (n,) whose fields are float32 or text.

        `calendar_features` maps each time column to the features that replace it.
        """
        names = rows.dtype.names or ()
        columns = cls({}, {}, {}, set(), {})
        for name in names:
            values = rows[name]
            is_numeric = values.dtype == np.float32
            tensor = keras.Input((), dtype="float32" if is_numeric else "string")
            columns.inputs[name] = tensor
            if name in calendar_features:
                for feature in calendar_features[name]:
                    columns._add_numeric_feature(
                        (name, feature),
                        compute_calendar_feature(tensor, feature),
                        ops.convert_to_numpy(compute_calendar_feature(values.copy(), feature)),
                    )
            elif is_numeric:
                columns._add_numeric_feature((name, None), tensor, values)
            elif ON_TENSORFLOW:
                columns.vocabularies[name] = _build_vocabulary(values, max_categories, min_count)
            else:
                raise InputError(
                    f"The column {name!r} holds text, which a Keras model can take only with "
                    "TensorFlow. Unset KERAS_BACKEND, or add the column to `ignore`."
                )
        return columns

    def _add_numeric_feature(self, key: FeatureKey, tensor: Any, values: np.ndarray) -> None:
        present = values[~np.isnan(values)].astype(np.float64)
        self.numeric_tensors[key] = tensor
        self.numeric_values[key] = present if len(present) else np.zeros(1)
        if len(present) < len(values):
            self.columns_with_missing.add(key)

    def stack_numeric_inputs(self) -> Any:
        """Return a float32 tensor (n, numeric_column_count)."""
        return ops.stack(list(self.numeric_tensors.values()), axis=1)

    def encode_categories(self) -> list[Any]:
        """Return int32 codes (n,) for each text column; 0 means missing, rare or unknown."""
        return [
            _look_up_codes(self.inputs[name], vocabulary)
            for name, vocabulary in self.vocabularies.items()
        ]

    def build_encoder(self, parts: list[Any]) -> keras.Model:
        """Return a model from the named columns to the concatenation of `parts`, each (n, width).

        Its layers are nested, so that their names cannot collide with a column's.
        """
        inner = keras.Model(list(self.inputs.values()), concatenate_features(parts), name="encoder")
        inputs = {
            name: keras.Input((), dtype=tensor.dtype, name=name)
            for name, tensor in zip(
                get_model_input_names(list(self.inputs)), inner.inputs, strict=True
            )
        }
        return keras.Model(inputs, inner(list(inputs.values())))


def build_default_encoder(
    rows: np.ndarray, calendar_features: Mapping[str, list[str]]
) -> keras.Model:
    """Encode mean-imputed, standardised numbers, then one-hot categories: (n, feature_count)."""
    columns = ColumnInputs.from_rows(rows, calendar_features, DEFAULT_MAX_CATEGORIES, min_count=1)
    parts = []
    if columns.numeric_values:
        statistics = [(values.mean(), values.std()) for values in columns.numeric_values.values()]
        scaled = standardise_columns(columns.stack_numeric_inputs(), *np.transpose(statistics))
        parts.append(ops.where(ops.isnan(scaled), 0.0, scaled))
    parts += map(
        encode_one_hot, columns.encode_categories(), map(len, columns.vocabularies.values())
    )
    return columns.build_encoder(parts)


def standardise_columns(numbers: Any, centres: np.ndarray, spreads: np.ndarray) -> Any:
    """Return (numbers - centres) / spreads, (n, column_count). Constant columns become zero.

    Two layers are used, because one fused multiply-add loses the precision of large numbers.
    """
    scales = np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 1e-30)
    centred = keras.layers.Rescaling(1.0, (-centres).tolist())(numbers)
    return keras.layers.Rescaling(scales.tolist())(centred)


def encode_one_hot(codes: Any, category_count: int) -> Any:
    """Map codes (n,) to float32 (n, category_count). Code 0 gives a row of zeros."""
    return ops.one_hot(codes, category_count + 1)[:, 1:]


def concatenate_features(parts: list[Any]) -> Any:
    return ops.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]


def _look_up_codes(text: Any, vocabulary: list[str]) -> Any:
    """Case variants share a code, unless the variant is itself in `vocabulary`."""
    codes = {value: code for code, value in enumerate(vocabulary, 1)}
    for code, value in enumerate(vocabulary, 1):
        for spelling in (value.lower(), value.upper(), value.capitalize(), value.title()):
            codes.setdefault(spelling, code)
    indices = keras.layers.StringLookup(vocabulary=list(codes), oov_token="")(text)
    return ops.take(np.array([0, *codes.values()], np.int32), indices, axis=0)


def _build_vocabulary(values: np.ndarray, max_categories: int, min_count: int) -> list[str]:
    counts = Counter(values.tolist())
    # Drop the singletons of an identifier-like column: the model would memorise and store them.
    min_count = max(min_count, 2 * (len(counts) > min(max_categories, len(values) / 2)))
    common = [
        value
        for value, count in counts.items()
        if count >= min_count and 0 < len(value) <= MAX_CATEGORY_LENGTH
    ]
    common.sort(key=lambda value: (-counts[value], value))
    return common[:max_categories] or [" "]  # Keras requires an entry; no cell parses to a space
