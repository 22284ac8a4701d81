"""The recipe `own`, which trains the candidate's user-defined `model`."""

import math
from collections.abc import Iterator
from typing import Any

from trainshed.common.errors import InputError
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.predictions import HELD_OUT_SPLITS
from trainshed.project.code_archive import get_code_key
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.modalities.adapter import get_keras_modality
from trainshed_jobs.modalities.image.augmentation import Augmenter
from trainshed_jobs.recipes.custom_model.user_code import import_model_function
from trainshed_jobs.recipes.custom_model.user_model import UserModel
from trainshed_jobs.runtime.backend import keras, use_precision
from trainshed_jobs.runtime.inference import compute_outputs, iterate_layers
from trainshed_jobs.training.saving import Calibration
from trainshed_jobs.training.trainer import Trainer

# With fewer multiplications per example, casting to half precision costs more than it saves.
MIN_MIXED_PRECISION_MULTIPLICATIONS = 10**7


def fit(
    store: Store, snapshot: Snapshot, settings: Settings, trainer: Trainer
) -> tuple[keras.Model, Calibration]:
    modality = get_keras_modality(snapshot.modality)
    sources, sample, preprocess, encoder = modality.prepare_custom_model_inputs(snapshot, settings)
    shape = tuple(sources["train"].shape[1:])
    targets = {target.name: len(target.output_names) for target in snapshot.targets}

    def build_network(model: UserModel, inputs: Any, x: Any, **options: bool) -> keras.Model:
        model.model.name = "own_model"  # the user's name could collide with a layer's
        return keras.Model(inputs, model(preprocess(x), **options))

    name, code = str(settings.model), str(settings.code)
    archive = store.get_verified_path(get_code_key(snapshot.project, code), code)
    # `use_precision` also reverts a policy that the user's module sets on import.
    with use_precision(exact=True), import_model_function(archive, name) as function:

        def build(*, exact: bool, **options: bool) -> tuple[UserModel, keras.Model]:
            with use_precision(exact=exact):
                policy = keras.config.dtype_policy()
                model = function(shape, dict(targets))
                if keras.config.dtype_policy() != policy:
                    raise InputError(
                        f"{name} sets Keras's dtype policy. Remove that: half precision is "
                        "used for training where it is faster, and the saved model is float32."
                    )
                user_model = UserModel(model, name, sample, targets)
                inputs = keras.Input(shape, name="pixels")
                return user_model, build_network(user_model, inputs, inputs, **options)

        _, learner = build(exact=True)
        if sum(_count_multiplications(learner)) > MIN_MIXED_PRECISION_MULTIPLICATIONS:
            _, learner = build(exact=False)
        # Keras's random layers default to training mode.
        final_model, network = build(exact=True, training=False)

    train = sources["train"]
    augmenter = Augmenter(settings.augment, train, trainer.labels) if settings.augment else None
    trainer.fit(learner, settings.phases[0], train, sources["validation"], augmenter)
    network.set_weights(learner.get_weights())
    logits = {split: compute_outputs(network, sources[split]) for split in HELD_OUT_SPLITS}
    if encoder:
        network = build_network(final_model, encoder.input, encoder.output, training=False)
    return network, Calibration.fit(logits, snapshot, settings)


def _count_multiplications(model: keras.Model) -> Iterator[int]:
    for layer in iterate_layers(model):
        if (kernel := getattr(layer, "kernel", None)) is not None:
            yield math.prod(kernel.shape) * math.prod(n or 1 for n in layer.output.shape[1:-1])
