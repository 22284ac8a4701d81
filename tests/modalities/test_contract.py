"""The contract of every registered modality and source."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.images import write_shapes
from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.modalities.image.readers import keras_datasets
from trainshed.modalities.registry import MODALITIES, SOURCES
from trainshed.modalities.snapshotting import open_snapshot, take_snapshot
from trainshed.modalities.source import SourceLocation
from trainshed.problems.model_card import ModelCard
from trainshed.storage import open_store


@pytest.fixture(scope="module")
def settings_by_source(tmp_path_factory):
    """An example of each source. A new source adds its own; `sql_query` needs a server."""
    root, rng = tmp_path_factory.mktemp("sources"), np.random.default_rng(0)
    images = write_shapes(root / "images", ("disc", "square"), per_class=10, size=16)
    rows = [f"{path.relative_to(root)},{path.parent.name}" for path in images.glob("*/*")]
    (root / "manifest.csv").write_text("\n".join(["path,label", *rows]))
    pixels = rng.integers(0, 255, (20, 8, 8), np.uint8)
    np.savez(root / "arrays.npz", x_train=pixels, y_train=np.arange(20) % 2)
    rows = [f"{rng.normal():.4f},{'ab'[index % 2]}" for index in range(20)]
    (root / "table.csv").write_text("\n".join(["x,y", *rows]))
    cells = [{"image": file.read_bytes(), "label": file.parent.name} for file in images.glob("*/*")]
    pq.write_table(pa.Table.from_pylist(cells), root / "images.parquet")
    return {
        "parquet_images": DataSettings(data=str(root / "images.parquet")),
        "directory": DataSettings(data=str(images)),
        "archive": DataSettings(data=shutil.make_archive(root / "images", "zip", images)),
        "manifest": DataSettings(data=str(root / "manifest.csv")),
        "npz": DataSettings(data=str(root / "arrays.npz")),
        "keras_dataset": DataSettings(data="keras:mnist"),
        "table_files": DataSettings(data=str(root / "table.csv"), label="y"),
    }


@pytest.fixture
def store(tmp_path, settings_by_source, monkeypatch):
    arrays = settings_by_source["npz"].data
    monkeypatch.setattr(keras_datasets, "fetch_keras_dataset", lambda *_: arrays)
    return open_store(str(tmp_path / "store"))


@pytest.mark.parametrize("name", [name for name in SOURCES.names if name != "sql_query"])
def test_source_contract(name, settings_by_source, store):
    settings = settings_by_source[name]
    location = SourceLocation(store, settings, None)

    first_match = next(source for source in SOURCES if source.resolve(location))
    snapshot = take_snapshot(store, "p", settings)

    assert (first_match.name, snapshot.modality) == (name, SOURCES[name].modality)
    assert sum(snapshot.summary.counts.values()) == 20
    assert take_snapshot(store, "p", settings).id == snapshot.id
    assert len(list(store.list("projects/p/data/ledger"))) == 1

    modality = MODALITIES[snapshot.modality]
    schema = {"input_shape": snapshot.shape, "columns": snapshot.columns}
    card = ModelCard(classes=snapshot.classes, decision_weights=(1, 1), **schema)
    shards = list(modality.create_shards(card, settings.data, None, shard_size=8))
    contents = [modality.read_shard(card, settings.data, None, shard) for shard in shards]
    served = {value.tobytes() for _, batches in contents for b in batches for value in b.values}

    assert [input_count for input_count, _ in contents] == [8, 8, 4]
    assert {value.tobytes() for value in snapshot.get_model_inputs(card, "test")[:]} <= served


@pytest.mark.parametrize("name", MODALITIES.names)
def test_modality_contract(name, settings_by_source, store):
    modality = MODALITIES[name]
    settings = settings_by_source[{"image": "directory", "tabular": "table_files"}[name]]
    snapshot = open_snapshot(store, "p", take_snapshot(store, "p", settings).id)
    schema = {"input_shape": snapshot.shape, "columns": snapshot.columns}
    card = ModelCard(classes=snapshot.classes, decision_weights=(1, 1), **schema)

    assert (type(snapshot), card.modality) == (modality.snapshot_class, name)
    assert snapshot.get_unseen_mask(snapshot).all()


@pytest.mark.parametrize("registry", [MODALITIES, SOURCES], ids=["modality", "source"])
def test_unknown_name_is_rejected(registry):
    with pytest.raises(InputError, match=r"Unknown .* 'audio'"):
        registry["audio"]
