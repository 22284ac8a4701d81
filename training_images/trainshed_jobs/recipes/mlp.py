"""The recipe `mlp`: an ensemble of small dense networks whose logits are averaged.

Each has a separate loss, as in TabM (Gorishniy and others, arXiv 2410.24210). Numbers are
scaled robustly and clipped smoothly, as in RealMLP (Holzmüller and others, arXiv 2407.04491), and
each also passes through a learnt piecewise-linear function of its quantiles (arXiv 2203.05556).
"""

from typing import Any

import numpy as np

from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.modalities.tabular.encoding import (
    ColumnInputs,
    concatenate_features,
    encode_one_hot,
    standardise_columns,
)
from trainshed_jobs.recipes.encoded_table import Component, EncodedTable
from trainshed_jobs.runtime.backend import keras, ops
from trainshed_jobs.training.cross_validation import fit_members
from trainshed_jobs.training.saving import Calibration
from trainshed_jobs.training.trainer import Trainer

BIN_COUNT, CURVE_COUNT = 16, 4
"""Each numeric column has CURVE_COUNT piecewise-linear functions over BIN_COUNT quantile bins."""
CURVE_GAIN, CURVE_PENALTY_FACTOR = 4.0, 6.0
SOFT_CLIP_LIMIT = 3.0
QUANTILE_SAMPLE_SIZE = 50_000
MAX_ONE_HOT_WIDTH = 16
"""A column with more categories is projected to this width."""
L1_PENALTY, FULL_PENALTY_ROW_COUNT = 3e-4, 5_000
"""L1 penalty on the input layers, which prunes uninformative columns. It decays with more rows."""


def fit(
    store: Store, snapshot: TableSnapshot, settings: Settings, trainer: Trainer
) -> tuple[keras.Model, Calibration]:
    table = EncodedTable.from_snapshot(snapshot, settings)
    component = fit_network_component(table, snapshot, settings, trainer)
    output = keras.layers.Identity(name="logits")(component.build_logits(table.encoder.output))
    calibration = Calibration.fit(component.logits, snapshot, settings)
    return keras.Model(table.encoder.input, output), calibration


def fit_network_component(
    table: EncodedTable,
    snapshot: TableSnapshot,
    settings: Settings,
    trainer: Trainer,
    epoch_factor: float = 1,
) -> Component:
    """Train by the last phase, `epoch_factor` times as long and with less regularisation."""
    encoded, phase = table.splits, settings.phases[-1]
    phase = phase.model_copy(
        update={
            "name": phase.name if epoch_factor == 1 else f"{phase.name}-x{epoch_factor:g}",
            "epochs": round(phase.epochs * epoch_factor),
            "weight_decay": phase.weight_decay / epoch_factor,
        }
    )
    penalty = L1_PENALTY * min(1, FULL_PENALTY_ROW_COUNT / len(encoded["train"])) / epoch_factor**2
    ensemble = _build_ensemble(
        table.columns, penalty, settings, snapshot.output_count, table.fold_count or 1
    )
    logits = fit_members(trainer, ensemble, phase, encoded, table.folds)

    def build_logits(encoded: Any) -> Any:
        return keras.layers.GlobalAveragePooling1D()(ensemble(encoded))

    return Component(phase.name, build_logits, logits)


def _scale_numbers(numbers: Any, columns: ColumnInputs) -> tuple[Any, np.ndarray]:
    """Return the scaled `numbers`, and their quantiles: (numeric_column_count, BIN_COUNT + 1)."""
    # A snapshot's rows are in the order of their hashes, so a prefix is a uniform sample.
    levels, values = np.linspace(0, 1, BIN_COUNT + 1), columns.numeric_values.values()
    quantiles = np.array([np.quantile(column[:QUANTILE_SAMPLE_SIZE], levels) for column in values])
    low, centres, high = quantiles[:, BIN_COUNT // 4 : -1 : BIN_COUNT // 4].T
    spreads = np.where(high > low, (high - low) / 1.35, [column.std() for column in values])
    scaled = standardise_columns(numbers, centres, spreads)
    quantiles = (quantiles - centres[:, None]) / np.where(spreads > 0, spreads, 1)[:, None]
    return scaled, quantiles


def _build_ensemble(
    columns: ColumnInputs,
    penalty: float,
    settings: Settings,
    output_count: int,
    copy_count: int,
) -> keras.Model:
    """Map the encoder's output (n, column_count) to logits (n, member_count, output_count).

    Member m uses copy m % `copy_count` of the columns' learnt embeddings. Were they shared between
    folds, they would leak a row's label into its out-of-fold logits.
    """
    numeric_count = len(columns.numeric_values)
    encoded = keras.Input((numeric_count + len(columns.vocabularies),))

    def repeat_for_copies(x: Any) -> Any:
        return keras.layers.RepeatVector(copy_count)(x)

    parts = []
    if numeric_count:
        scaled, quantiles = _scale_numbers(encoded[:, :numeric_count], columns)
        missing = ops.isnan(scaled)
        x = ops.clip(ops.where(missing, 0.0, scaled), -1e6, 1e6)
        parts.append(repeat_for_copies(x * ops.rsqrt(1 + ops.square(x / SOFT_CLIP_LIMIT))))
        parts.append(_apply_curves(x, quantiles, penalty / copy_count, copy_count))
        if missing_indices := [
            index
            for index, name in enumerate(columns.numeric_values)
            if name in columns.columns_with_missing
        ]:
            flags = ops.take(ops.cast(missing, "float32"), missing_indices, axis=1)
            parts.append(repeat_for_copies(flags))
    for index, vocabulary in enumerate(columns.vocabularies.values(), numeric_count):
        one_hot = encode_one_hot(ops.cast(encoded[:, index], "int32"), len(vocabulary))
        if len(vocabulary) > MAX_ONE_HOT_WIDTH:
            options = _get_kernel_options(0.1, penalty / MAX_ONE_HOT_WIDTH / copy_count)
            shape = (copy_count, MAX_ONE_HOT_WIDTH)
            parts.append(keras.layers.EinsumDense("ni,ico->nco", shape, **options)(one_hot))
        else:
            parts.append(repeat_for_copies(one_hot))

    (width, member_count), *later_stages = settings.stages
    options = _get_kernel_options(len(columns.inputs) ** -0.5, penalty / member_count)
    x = keras.layers.EinsumDense(
        "nci,cijo->njco", (member_count // copy_count, copy_count, width), "relu", "jco", **options
    )(concatenate_features(parts))
    x = keras.layers.Reshape((member_count, width))(x)
    for size, activation in [*((size, "relu") for size, _ in later_stages), (output_count, None)]:
        options = _get_kernel_options(x.shape[2] ** -0.5)
        x = keras.layers.EinsumDense(
            "nmi,mio->nmo", (member_count, size), activation, "mo", **options
        )(x)
    return keras.Model(encoded, x)


def _apply_curves(x: Any, quantiles: np.ndarray, penalty: float, copy_count: int) -> Any:
    """Map scaled numbers (n, count) to curve values (n, copy_count, count * CURVE_COUNT)."""
    widths = np.diff(quantiles)
    slopes = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 1e-6)
    ramps = ops.clip(
        x[:, :, None] * np.float32(slopes) - np.float32(slopes * quantiles[:, :-1]), 0, 1
    )
    means = (slopes > 0) * (1 - (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT)
    curves = keras.layers.EinsumDense(
        "nfp,fpck->ncfk",
        (copy_count, len(quantiles), CURVE_COUNT),
        **_get_kernel_options(0, CURVE_PENALTY_FACTOR * penalty),
    )(ramps - np.float32(means))
    return CURVE_GAIN * keras.layers.Reshape((copy_count, -1))(curves)


def _get_kernel_options(deviation: float, penalty: float = 0) -> dict[str, Any]:
    return {
        "kernel_initializer": keras.initializers.RandomNormal(0, deviation),
        "kernel_regularizer": keras.regularizers.L1(penalty) if penalty else None,
    }
