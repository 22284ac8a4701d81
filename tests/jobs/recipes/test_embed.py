import numpy as np
import pytest

from tests.images import write_shapes
from tests.jobs.helpers import create_settings, create_snapshot
from trainshed.common.errors import DamagedFileError
from trainshed.datasets.labels import SPLITS
from trainshed.recipes import embeddings
from trainshed.storage import open_store
from trainshed_jobs.recipes import embed


def test_each_image_is_embedded_once(store, tmp_path, monkeypatch):
    row_counts, predict_batches = [], embed.predict_batches

    def count_rows(model, pixels, rows):
        row_counts.append(len(rows))
        return predict_batches(model, pixels, rows)

    monkeypatch.setattr(embed, "predict_batches", count_rows)
    first = create_snapshot(store, "growing", write_shapes(tmp_path, per_class=20))
    candidates = [create_settings(first, r, backbone="resnet18") for r in ("features", "finetune")]
    assert all(embeddings.has_missing(store, first, settings) for settings in candidates)
    assert not embeddings.has_missing(store, first, create_settings(first, "scratch"))

    embed.compute_embeddings(store, first, candidates)
    assert sum(row_counts) == 40
    assert not any(embeddings.has_missing(store, first, settings) for settings in candidates)

    second = create_snapshot(store, "growing", write_shapes(tmp_path, per_class=22))
    assert embeddings.has_missing(store, second, candidates[0])
    embed.compute_embeddings(store, second, candidates)
    assert sum(row_counts) == 44

    stored = {entry.key for entry in store.list("projects/growing/embeddings")}
    assert embeddings.list_used_keys(store, second, candidates) == stored
    assert embeddings.list_used_keys(store, first, candidates) < stored
    larger = create_settings(second, "features", backbone="resnet18", effort="best")
    assert embeddings.has_missing(store, second, larger)
    assert sum(len(second.get_examples(split)) for split in SPLITS) == 44


def test_cache_preserves_row_order_and_ignores_incomplete_shard(store_location):
    store = open_store(store_location)
    cache = embeddings.EmbeddingCache(store, "cache")
    cache.add(np.array(["a", "b"]), np.array([[1.0], [2.0]]))
    cache.add(np.array(["c", "b"]), np.array([[3.0], [2.0]]))
    store.write("cache/abandoned.npy", b"")

    rows = cache.get_rows(np.array(["c", "a", "b"]))

    assert rows[:].tolist() == [[3], [1], [2]]
    assert rows[np.array([2, 0])].tolist() == [[2], [3]]
    assert cache.find_missing_indices(np.array(["d", "a", "e"])).tolist() == [0, 2]


@pytest.mark.parametrize("suffix", ["ids", "npy"])
def test_truncated_shard_is_computed_again(tmp_path, suffix):
    store, ids, values = open_store(str(tmp_path)), np.array(["a", "b"]), np.ones((2, 64))
    cache = embeddings.EmbeddingCache(store, "cache")
    cache.add(ids, values)
    [key] = (entry.key for entry in store.list() if entry.key.endswith(suffix))
    content = store.read(key)
    store.write(key, content[: len(content) // 2])
    if suffix == "npy":
        with pytest.raises(DamagedFileError, match="Run again"):
            cache.get_rows(ids)
    assert cache.find_missing_indices(ids).tolist() == [0, 1]
    cache.add(ids, values)
    assert (cache.get_rows(ids)[:] == values).all()
