"""The recipe `patches`, for classes that differ in one small area of an image.

Averaging a backbone's patches dilutes a small defect. Here a hidden layer sees each patch alone,
and its strongest response decides, as in multiple-instance learning. The model averages the logits
of this patch head and of the linear head of `features`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trainshed.common.progress import log_progress
from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.recipes.embeddings import POOLED, get_detail_view
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.backbones import BackboneBuilder
from trainshed_jobs.recipes.embed import compute_embeddings
from trainshed_jobs.recipes.embedding_heads import (
    Head,
    HeadTraining,
    is_nearly_perfect,
    standardise_channels,
)
from trainshed_jobs.runtime.backend import keras, ops, use_precision
from trainshed_jobs.runtime.embedding import EMBEDDING_LAYER_NAME
from trainshed_jobs.training.cross_validation import assign_training_folds, count_folds, fit_members
from trainshed_jobs.training.reference import CachedTrunk
from trainshed_jobs.training.saving import Calibration, stack_held_out
from trainshed_jobs.training.trainer import Trainer

layers = keras.layers
HIDDEN_WIDTH, MIN_MEMBER_WIDTH = 64, 32
STATISTICS_IMAGE_COUNT = 64
# The resolution is raised if the patch head's loss is at most this multiple of the linear head's.
MAX_LOSS_RATIO = 1.1
# Where the linear head removes this share of a constant's loss, patches must be clearly better.
HIGH_GAIN, MAX_LOSS_RATIO_AT_HIGH_GAIN = 0.7, 0.85


@dataclass(frozen=True)
class PatchPooling:
    """Maps a block's output, (batch, ..., channels), to (batch, 2 * width)."""

    width: int
    mean: np.ndarray
    variance: np.ndarray
    """Both are per channel, of normalised patches."""

    def __call__(self, x: Any) -> Any:
        x = standardise_channels(_normalise_patches(x), self.mean, self.variance, "patches.scale")
        initializer = keras.initializers.VarianceScaling(0.1)
        x = layers.Dense(self.width, "relu", kernel_initializer=initializer, name="detectors")(x)
        strongest = layers.GlobalMaxPooling1D(name="patches.max")(x)
        average = layers.GlobalAveragePooling1D(name="patches.mean")(x)
        return layers.Concatenate(name="patches.pooled")([strongest, average])


def _normalise_patches(x: Any) -> Any:
    x = layers.Reshape((-1, x.shape[-1]), name="patches.list")(x)
    return layers.LayerNormalization(center=False, scale=False, name="patches.norm")(x)


@dataclass(frozen=True)
class HeadPair:
    """Both heads, trained at one resolution. With cross-validation each has a member per fold."""

    settings: Settings
    linear_head: Head
    linear_members: keras.Model
    patch_pooling: PatchPooling
    patch_members: keras.Model
    calibration: Calibration
    loss: float
    """Of the averaged logits, on validation and out of fold."""
    does_detail_matter: bool


def fit(
    store: Store, snapshot: ImageSnapshot, settings: Settings, trainer: Trainer
) -> tuple[keras.Model, Calibration]:
    training = HeadTraining(store, snapshot, settings, trainer)
    best = _fit_heads(training)
    if detail_view := get_detail_view(settings):
        if is_nearly_perfect(best.calibration, snapshot):
            log_progress("The validation recall exceeds 99%, so the resolution is not raised.")
        elif best.does_detail_matter:
            detailed = _fit_heads(replace(training, settings=detail_view))
            best = min(detailed, best, key=lambda heads: heads.loss)
        else:
            log_progress("Patches add little to whole images, so the resolution is not raised.")
    return _build_network(store, best), best.calibration


def _fit_heads(training: HeadTraining) -> HeadPair:
    settings, snapshot, trainer = training.settings, training.snapshot, training.trainer
    compute_embeddings(training.store, snapshot, [settings])
    folds = assign_training_folds(snapshot, settings)
    output_shape = (count_folds(folds) or 1, snapshot.output_count)
    pooled = training.load_embeddings(POOLED)
    patches = training.load_embeddings(settings.patch_block)
    linear_head = Head.from_embeddings(pooled["train"], snapshot.output_count, settings.gpus)
    linear_members = _build_linear_members(linear_head, output_shape)
    patch_pooling, patch_members = _build_patch_members(patches["train"], output_shape)
    linear_logits = fit_members(trainer, linear_members, settings.phases[0], pooled, folds)
    patch_logits = fit_members(trainer, patch_members, settings.phases[1], patches, folds)
    logits = {split: (linear_logits[split] + patch_logits[split]) / 2 for split in patch_logits}
    loss, linear_loss, patch_loss = (
        trainer.objective.evaluate_logits(*stack_held_out(each, snapshot, 0)).selection_loss
        for each in (logits, linear_logits, patch_logits)
    )
    log_progress(
        f"{'Validation' if folds is None else 'Cross-validated'} loss at "
        f"{'×'.join(map(str, settings.working_size))}: {linear_loss:.3g} by whole images, "
        f"{patch_loss:.3g} by patches, {loss:.3g} by both"
    )
    baseline_loss = trainer.objective.compute_baseline_loss(stack_held_out(logits, snapshot, 0)[1])
    has_high_gain = linear_loss <= (1 - HIGH_GAIN) * baseline_loss
    max_ratio = MAX_LOSS_RATIO_AT_HIGH_GAIN if has_high_gain else MAX_LOSS_RATIO
    return HeadPair(
        settings,
        linear_head,
        linear_members,
        patch_pooling,
        patch_members,
        training.calibrate_logits(logits, CachedTrunk(linear_members, pooled)),
        loss,
        patch_loss <= max_ratio * linear_loss,
    )


def _build_linear_members(head: Head, output_shape: tuple[int, int]) -> keras.Model:
    """Map pooled embeddings to logits of the shape (batch, *output_shape)."""
    with use_precision(exact=True):
        inputs = keras.Input(head.mean.shape)
        output_layer = layers.EinsumDense(
            "ni,imo->nmo", output_shape, bias_axes="mo", kernel_initializer="zeros", name="logits"
        )
        return keras.Model(inputs, output_layer(head.standardise(inputs)))


def _build_patch_members(
    train: InputArray, output_shape: tuple[int, int]
) -> tuple[PatchPooling, keras.Model]:
    """Map a block's output to logits. Each member has its own part of the hidden layer."""
    member_count = output_shape[0]
    member_width = max(MIN_MEMBER_WIDTH, HIDDEN_WIDTH // member_count)
    with use_precision(exact=True):
        sample = train[:: 1 + len(train) // STATISTICS_IMAGE_COUNT].astype(np.float32)
        sample = ops.convert_to_numpy(_normalise_patches(sample))
        # The offset keeps a constant channel, such as a dead ReLU's, from being amplified.
        pooling = PatchPooling(
            member_count * member_width, sample.mean(axis=(0, 1)), sample.var(axis=(0, 1)) + 0.01
        )
        inputs = keras.Input(train.shape[1:])
        output_layer = layers.EinsumDense(
            "npmi,pmio->nmo",
            output_shape,
            bias_axes="mo",
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.05),
            name="logits",
        )
        by_member = layers.Reshape((2, member_count, member_width))(pooling(inputs))
        return pooling, keras.Model(inputs, output_layer(by_member))


def _build_network(store: Store, heads: HeadPair) -> keras.Model:
    """One dense layer over both heads' inputs computes the mean of all members' logits."""
    settings, backbone = heads.settings, BackboneBuilder(store, heads.settings)
    with use_precision(exact=True):
        pixels = keras.Input(settings.input_shape, name="pixels")
        blocks = backbone.build_trunk(pixels, backbone.frozen_block_count)
        pooled = layers.Identity(name=EMBEDDING_LAYER_NAME)(backbone.build_pooling(blocks[-1]))
        features = layers.Concatenate(name="features")(
            [
                heads.linear_head.standardise(pooled),
                heads.patch_pooling(blocks[settings.patch_block]),
            ]
        )
        output_layer = layers.Dense(heads.linear_head.outputs, name="logits")
        network = keras.Model(pixels, output_layer(features))
    linear_kernel, linear_bias = heads.linear_members.get_layer("logits").get_weights()
    patch_kernel, patch_bias = heads.patch_members.get_layer("logits").get_weights()
    kernel = np.vstack([linear_kernel.sum(axis=1), patch_kernel.reshape(-1, patch_bias.shape[1])])
    biases = np.vstack([linear_bias, patch_bias])
    output_layer.set_weights([kernel / len(biases), biases.mean(axis=0)])
    detector_weights = heads.patch_members.get_layer("detectors").get_weights()
    network.get_layer("detectors").set_weights(detector_weights)
    return network
