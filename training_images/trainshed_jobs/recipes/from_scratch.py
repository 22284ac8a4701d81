"""The recipes `scratch` and `augmented`."""

import tempfile

import numpy as np

from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.problems.predictions import HELD_OUT_SPLITS
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.modalities.image.augmentation import Augmenter
from trainshed_jobs.modalities.image.resizing import resize_images
from trainshed_jobs.recipes.convnet import build_convnet
from trainshed_jobs.runtime.backend import keras, ops, use_precision
from trainshed_jobs.runtime.inference import compute_outputs, predict_batches
from trainshed_jobs.training.saving import Calibration, copy_weights
from trainshed_jobs.training.trainer import Trainer


def fit(
    store: Store, snapshot: ImageSnapshot, settings: Settings, trainer: Trainer
) -> tuple[keras.Model, Calibration]:
    def build_network(shape: tuple[int, ...], *, final: bool) -> keras.Model:
        with use_precision(exact=final):
            pixels = keras.Input(shape, name="pixels")
            resized = resize_images(pixels, settings.working_size)
            logits = build_convnet(
                resized,
                settings.stages,
                snapshot.output_count,
                stem_width=settings.stem_width,
                portable=final,
            )
            return keras.Model(pixels, logits)

    pixels = {
        split: snapshot.get_pixels(split, settings.input_shape)
        for split in ("train", *HELD_OUT_SPLITS)
    }
    train, validation = _resize_sources([pixels["train"], pixels["validation"]], settings)
    learner = build_network(train.shape[1:], final=False)
    augmenter = Augmenter(settings.augment, train, trainer.labels) if settings.augment else None
    trainer.fit(learner, settings.phases[0], train, validation, augmenter)

    network = build_network(settings.input_shape, final=True)
    copy_weights(learner, network)
    logits = {split: compute_outputs(network, pixels[split]) for split in HELD_OUT_SPLITS}
    return network, Calibration.fit(logits, snapshot, settings)


def _resize_sources(sources: list[InputArray], settings: Settings) -> list[InputArray]:
    """Resize once rather than in every epoch, into memory-mapped files: they may exceed RAM."""
    if settings.input_shape[:2] == settings.working_size:
        return sources
    pixels = keras.Input(settings.input_shape)
    resizer = keras.Model(pixels, ops.round(resize_images(pixels, settings.working_size)))
    copies: list[InputArray] = []
    for source in sources:
        with tempfile.TemporaryFile() as file:
            for (batch,) in predict_batches(resizer, source, np.arange(len(source))):
                file.write(batch.astype(np.uint8).tobytes())
            file.flush()
            shape = (len(source), *resizer.output.shape[1:])
            copies.append(np.memmap(file, np.uint8, "r", shape=shape))
    return copies
