"""The recipes `features` and `finetune`, which start from a backbone's cached embeddings."""

from trainshed.common.progress import log_progress
from trainshed.datasets.labels import SPLITS
from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.problems.scores import select_best_name
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.backbones import BackboneBuilder
from trainshed_jobs.modalities.image.augmentation import Augmenter
from trainshed_jobs.recipes.embed import compute_embeddings
from trainshed_jobs.recipes.embedding_heads import HeadTraining, is_nearly_perfect
from trainshed_jobs.runtime.backend import keras, use_precision
from trainshed_jobs.training.reference import CachedTrunk
from trainshed_jobs.training.saving import Calibration, copy_weights
from trainshed_jobs.training.trainer import Trainer


def fit(
    store: Store, snapshot: ImageSnapshot, settings: Settings, trainer: Trainer
) -> tuple[keras.Model, Calibration]:
    compute_embeddings(store, snapshot, [settings])  # a no-op after the embed step

    training = HeadTraining(store, snapshot, settings, trainer)
    head, trunk, logits = training.fit_linear_head()
    frozen = training.calibrate_logits(logits, trunk)

    backbone = BackboneBuilder(store, settings)

    def build_network(*, exact: bool, shape: tuple[int, ...] = ()) -> keras.Model:
        with use_precision(exact=exact):
            inputs = keras.Input(shape or settings.input_shape, name="pixels")
            x = inputs if shape else backbone.build_trunk(inputs, backbone.frozen_block_count)[-1]
            model = keras.Model(inputs, head(backbone.build_top(x)))
        copy_weights(trunk.top, model)
        return model

    if not settings.unfreeze:
        return build_network(exact=True), frozen
    if settings.phases[1].optional and is_nearly_perfect(frozen, snapshot):
        log_progress("The head's validation recall exceeds 99%, so the backbone is not fine-tuned.")
        return build_network(exact=True), frozen

    if settings.augment:
        sources: dict[str, InputArray] = {
            s: snapshot.get_pixels(s, settings.input_shape) for s in SPLITS
        }
        shape: tuple[int, ...] = ()
    else:
        sources = training.load_embeddings(backbone.frozen_block_count)
        shape = sources["train"].shape[1:]
    learner = build_network(exact=False, shape=shape)
    augmenter = (
        Augmenter(settings.augment, sources["train"], trainer.labels) if settings.augment else None
    )
    trainer.fit(learner, settings.phases[1], sources["train"], sources["validation"], augmenter)
    top = build_network(exact=True, shape=shape)
    copy_weights(learner, top)
    tuned = training.calibrate_logits(
        training.compute_logits(top, sources), CachedTrunk(top, sources)
    )

    scores = {
        "frozen": training.score_validation(frozen),
        "tuned": training.score_validation(tuned),
    }
    if select_best_name(scores, settings.metric) == "tuned":
        if not shape:
            return top, tuned
        network = build_network(exact=True)
        copy_weights(top, network)
        return network, tuned
    log_progress("Fine-tuning did not improve the validation score, so the backbone stays frozen.")
    return build_network(exact=True), frozen
