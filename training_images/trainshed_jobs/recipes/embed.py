"""The embed step: a frozen backbone runs once per image, for all candidates and later runs."""

import math
from functools import cache, reduce

import numpy as np

from trainshed.common.progress import track_progress
from trainshed.datasets.labels import SPLITS
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.recipes import embeddings, weights
from trainshed.recipes.embeddings import POOLED, Tap
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.backbones import BackboneBuilder
from trainshed_jobs.runtime.backend import keras, require_gpus, use_precision
from trainshed_jobs.runtime.compilation_cache import share_compilation_cache
from trainshed_jobs.runtime.inference import predict_batches

# Bounds the memory that the step needs, and the work that an eviction loses.
VALUES_PER_SHARD = 2**25


def compute_embeddings(store: Store, snapshot: ImageSnapshot, candidates: list[Settings]) -> None:
    views: dict[tuple, list[Settings]] = {}
    for settings in candidates:
        require_gpus(settings.gpus)
        weights.fetch_weights(store, str(settings.backbone))
        view = (settings.backbone, settings.input_shape, settings.working_size)
        views.setdefault(view, []).append(settings)
    for group in views.values():
        taps = list(
            dict.fromkeys(tap for settings in group for tap in embeddings.list_taps(settings))
        )
        with share_compilation_cache(store, snapshot.project, "embed"):
            _embed_view(store, snapshot, group[0], taps)


def _embed_view(store: Store, snapshot: ImageSnapshot, settings: Settings, taps: list[Tap]) -> None:
    @cache
    def build_embedder(exact: bool) -> keras.Model:
        backbone = BackboneBuilder(store, settings)
        with use_precision(exact=exact):
            pixels = keras.Input(settings.input_shape, dtype="uint8")
            blocks = backbone.build_trunk(
                keras.ops.cast(pixels, keras.config.dtype_policy().compute_dtype),
                backbone.frozen_block_count + settings.unfreeze,
            )
            outputs = [
                keras.ops.cast(backbone.build_pooling(blocks[-1]), "float32")
                if tap == POOLED
                else keras.ops.cast(blocks[int(tap)], "float16")
                for tap in taps
            ]
        return keras.Model(pixels, outputs)

    for split in SPLITS:
        ids = snapshot.get_examples(split).ids
        caches = [embeddings.open_cache(store, snapshot.project, settings, t, split) for t in taps]
        missing_rows = [tap_cache.find_missing_indices(ids) for tap_cache in caches]
        rows = reduce(np.union1d, missing_rows)
        if not len(rows):
            continue
        model = build_embedder(embeddings.is_exact(split))
        pixels = snapshot.get_pixels(split, settings.input_shape)
        value_count = len(rows) * sum(math.prod(output.shape[1:]) for output in model.outputs)
        with track_progress(f"Embedding {split} with {settings.backbone}", len(rows)) as advance:
            for shard in np.array_split(
                rows, min(len(rows), math.ceil(value_count / VALUES_PER_SHARD))
            ):
                batches = []
                for batch in predict_batches(model, pixels, shard):
                    batches.append(batch)
                    advance(len(batch[0]))
                for index, tap_cache in enumerate(caches):
                    if (is_new := np.isin(shard, missing_rows[index])).any():
                        tap_cache.add(
                            ids[shard[is_new]], np.concatenate([b[index] for b in batches])[is_new]
                        )
