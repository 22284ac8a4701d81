"""Incremental snapshots: reads, writes and storage as the source changes."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.images import draw_shape, write_shapes
from tests.modalities.image.factories import (
    encode_image,
    get_assignments,
    get_splits,
    make_class_files,
    make_png,
    read_index_rows,
    write_files,
)
from trainshed.common.concurrency import get_cpu_count
from trainshed.common.errors import InputError, TrainshedError
from trainshed.datasets.io import files
from trainshed.datasets.labels import SPLITS
from trainshed.datasets.snapshots import ledger
from trainshed.modalities.image import shard_writer
from trainshed.modalities.image.decode import decode_image
from trainshed.modalities.image.readers import image_files
from trainshed.modalities.retention import get_referenced_keys
from trainshed.modalities.snapshotting import open_snapshot


def assert_pixels_match_files(snapshot, source, shape=None):
    for split in SPLITS:
        contents = [(source / name).read_bytes() for name in snapshot.get_examples(split).inputs]
        expected = np.array(
            [decode_image(content, shape or snapshot.shape) for content in contents]
        )
        pixels, rows = snapshot.get_pixels(split, shape), np.array([2, 0, 2])
        assert pixels.shape == expected.shape
        assert np.array_equal(pixels[:], expected)
        assert np.array_equal(pixels[rows], expected[rows])
        assert pixels[:0].shape == expected[:0].shape


def test_unchanged_source_causes_no_reads_or_writes(make_snapshot, source, store, fetched_names):
    first = make_snapshot(write_files(source, make_class_files() | {"disc/bad.png": b"?"}))
    stored = list(store.list())
    fetched_names.clear()
    assert make_snapshot().record == first.record
    assert fetched_names == []
    assert list(store.list()) == stored


def test_unchanged_source_skips_slow_imports(make_snapshot, source, store):
    make_snapshot(write_files(source, make_class_files()))
    program = f"""
import sys
from trainshed.modalities.snapshotting import DataSettings, take_snapshot
from trainshed.storage import open_store
take_snapshot(open_store({store.get_url()!r}), "test", DataSettings(data={str(source)!r}))
print([name for name in ("PIL", "scipy", "boto3", "sklearn") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_only_new_files_are_fetched_and_only_new_content_is_decoded(
    make_snapshot, source, fetched_names, monkeypatch
):
    make_snapshot(write_files(source, make_class_files(count=20) | {"disc/bad.png": b"?"}))
    (source / "disc/0.png").rename(source / "disc/renamed.png")
    added, decoded = make_class_files(count=2, start=20), []

    def record_decode(content, *arguments, original=image_files.open_image_at_sides):
        decoded.append(content)
        return original(content, *arguments)

    monkeypatch.setattr(image_files, "open_image_at_sides", record_decode)
    fetched_names.clear()
    make_snapshot(write_files(source, added))
    assert sorted(fetched_names) == sorted([*added, "disc/renamed.png"])
    assert sorted(decoded) == sorted(added.values())


def test_rename_keeps_snapshot_id_and_updates_index(make_snapshot, source, store):
    before = make_snapshot(write_files(source, make_class_files()))
    (source / "disc/0.png").rename(source / "disc/renamed.png")
    after = make_snapshot()
    assert after.id == before.id
    assert "disc/renamed.png" in {row["input"] for row in read_index_rows(store, after)}
    assert "disc/0.png" in {row["input"] for row in read_index_rows(store, before)}


def test_detects_replaced_file_with_same_size_and_mtime(make_snapshot, source, tmp_path):
    file, bitmaps = (
        source / "disc/a.bmp",
        [encode_image(draw_shape("disc", n), "BMP") for n in (50, 51)],
    )
    before = make_snapshot(write_files(source, make_class_files() | {"disc/a.bmp": bitmaps[0]}))
    shutil.copy2(file, tmp_path / "old")
    file.write_bytes(bitmaps[1])
    shutil.copystat(tmp_path / "old", file)
    assert make_snapshot().id != before.id


def test_snapshot_is_immutable_when_source_changes(make_snapshot, source, store):
    first = make_snapshot(write_files(source, make_class_files(count=20)))
    pixels, examples = first.get_pixels("test")[:], get_assignments(first)
    shutil.rmtree(source)
    make_snapshot(write_files(source, make_class_files(start=30)))
    reopened = open_snapshot(store, "test", first.id)
    assert np.array_equal(reopened.get_pixels("test")[:], pixels)
    assert get_assignments(reopened) == examples


def test_transient_read_failure_is_not_cached(make_snapshot, source, monkeypatch):
    write_files(source, make_class_files())
    with monkeypatch.context() as patch:
        local = files.LocalDirectory.get_local_path
        patch.setattr(
            files.LocalDirectory,
            "get_local_path",
            lambda self, name: local(self, name.replace("disc/3", "gone")),
        )
        assert "disc/3.png" not in get_assignments(make_snapshot())
    assert "disc/3.png" in get_assignments(make_snapshot())


def test_new_image_size_rebuilds_pixels_and_keeps_splits(make_snapshot, source):
    first = make_snapshot(write_shapes(source, per_class=20, size=(300, 400)))
    assert first.shape == (224, 224, 3)
    assert any("typically 1.5× a side" in line for line in first.summary.format_lines())
    second = make_snapshot(image_size=(40, 60), sizes=[(256, 256)], shapes=[(16, 16, 1)])
    assert (second.id, second.shape) == (first.id, (40, 60, 3))
    for shape in ((40, 60, 3), (256, 256, 3), (16, 16, 1)):
        assert_pixels_match_files(second, source, shape)


def test_default_shape_persists_until_all_examples_are_replaced(make_snapshot, source):
    grey = {
        f"{'ab'[n % 2]}/{n}.png": encode_image(draw_shape("ring", n, (20, 30)).convert("L"))
        for n in range(20)
    }
    assert make_snapshot(write_files(source, grey)).shape == (20, 30, 1)
    grown = make_snapshot(write_shapes(source, size=64))
    assert grown.shape == (20, 30, 1)
    assert any("converted to grey: 80" in finding.message for finding in grown.summary.findings)
    assert make_snapshot(colour=True).shape == (20, 30, 3)
    shutil.rmtree(source)
    assert make_snapshot(write_shapes(source, size=48, seed=1)).shape == (48, 48, 3)


def test_one_colour_image_selects_three_channels(make_snapshot, source):
    grey = {
        f"{'ab'[n % 2]}/{n}.png": encode_image(draw_shape("ring", n).convert("L"))
        for n in range(99)
    }
    assert make_snapshot(write_files(source, grey | {"a/0x.png": make_png(0)})).shape == (32, 32, 3)


def test_compaction_bounds_shard_count_and_unused_rows(make_snapshot, source, store, monkeypatch):
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 40 * 32 * 32 * 3)
    make_snapshot(write_files(source, make_class_files(count=50)))
    for week in range(24):
        for name in make_class_files(count=1, start=week):
            (source / name).unlink()
        snapshot = make_snapshot(write_files(source, make_class_files(count=1, start=50 + week)))
        layout = snapshot.load_layout(snapshot.shape)
        assert (layout.lengths < 20).sum() <= shard_writer.MAX_SMALL_SHARDS
        assert layout.lengths.sum() <= 100 / shard_writer.MIN_SHARD_UTILISATION
    assert_pixels_match_files(snapshot, source)
    referenced_keys = get_referenced_keys(store, "test", [])
    assert (
        sum(entry.size for entry in store.list() if entry.key in referenced_keys)
        < 2.2 * 100 * 32 * 32 * 3
    )


def test_corrupt_shard_is_rejected_and_missing_shard_is_rebuilt(make_snapshot, source, store):
    snapshot = make_snapshot(write_files(source, make_class_files(count=20)))
    key = f"projects/test/data/blobs/{snapshot.load_layout(snapshot.shape).shards[0]}"
    store.write(key, store.read(key)[::-1])
    with pytest.raises(TrainshedError, match="is damaged"):
        make_snapshot().get_pixels("test")[:]
    store.delete(key)
    assert_pixels_match_files(make_snapshot(), source)


def test_crash_before_ledger_commit_has_no_effect(make_snapshot, source, monkeypatch):
    before = make_snapshot(write_files(source, make_class_files()))
    with monkeypatch.context() as patch:
        patch.setattr(ledger.LedgerEntry, "commit", lambda *_: sys.exit("killed"))
        with pytest.raises(SystemExit):
            make_snapshot(write_files(source, make_class_files(start=10)))
    assert make_snapshot().summary.changes.since == before.id


def test_concurrent_runs_assign_same_splits(make_snapshot, tmp_path):
    sources = [
        write_files(tmp_path / str(count), make_class_files(count=count))
        for count in (11, 17, 23, 29)
    ]
    with ThreadPoolExecutor(4) as pool:
        split_maps = [get_splits(snapshot) for snapshot in pool.map(make_snapshot, sources)]
    assert all(splits.items() <= split_maps[-1].items() for splits in split_maps)


def test_newer_ledger_format_is_rejected(make_snapshot, source, store):
    make_snapshot(write_files(source, make_class_files()))
    store.write("projects/test/data/ledger/00000002.json", json.dumps({"format": 99}).encode())
    with pytest.raises(InputError, match="newer Trainshed"):
        make_snapshot()


def test_reading_pixels_does_not_keep_them_in_memory(make_snapshot, source):
    def get_resident_bytes():
        return psutil.Process().memory_info().rss

    pixels = make_snapshot(
        write_files(source, make_class_files(count=120)), image_size=400
    ).get_pixels("train")
    before = get_resident_bytes()
    assert all(pixels[start : start + 4].any() for start in range(0, len(pixels), 4))
    assert get_resident_bytes() - before < np.prod(pixels.shape) / 4


@pytest.mark.parametrize(
    "quota",
    [
        {"cpu.max": "50000 100000"},
        {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
    ],
)
def test_cgroup_quota_limits_cpu_count(tmp_path, quota):
    assert get_cpu_count(write_files(tmp_path, quota)) == 1
