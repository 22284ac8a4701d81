from collections import defaultdict

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_digits

from tests.modalities.image.factories import (
    encode_image,
    generate_camera_frames,
    get_splits,
    make_class_files,
    write_files,
)
from trainshed.datasets.labels import SPLITS
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.modalities.image import snapshot_builder

AUGMENTATIONS = {
    "original": lambda image: image,
    "mirror": ImageOps.mirror,
    "quarter turn": lambda image: image.rotate(90),
    "rotation": lambda image: image.rotate(12, Image.Resampling.BILINEAR),
    "crop": lambda image: image.crop((6, 2, 62, 58)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "grey": lambda image: image.convert("L"),
}


def make_scene(seed, size=64):
    pixels = np.random.default_rng(seed).integers(0, 256, (size // 4, size // 4, 3), np.uint8)
    return Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC)


def make_variants(seeds, names=AUGMENTATIONS, prefix=""):
    return {
        f"{prefix}{'ab'[seed % 2]}/{seed}/{name}.png": encode_image(
            AUGMENTATIONS[name](make_scene(seed))
        )
        for seed in seeds
        for name in names
    }


def make_videos(video_count, frame_count):
    files = {}
    for seed in range(video_count):
        scene = make_scene(seed, 96)
        for index, shift in enumerate(np.linspace(0, 24, frame_count)):
            frame = scene.resize((48, 48), box=(shift, shift / 2, shift + 64, shift / 2 + 64))
            files[f"{'ab'[seed % 2]}/{seed}/{index}.png"] = encode_image(frame)
    return files


def get_split_sets(snapshot):
    """Return the splits of each scene's images."""
    splits = defaultdict(set)
    for name, split in get_splits(snapshot).items():
        splits[name.split("/")[-2]].add(split)
    return list(splits.values())


def get_related_findings(snapshot):
    return [item for item in snapshot.summary.findings if item.kind.startswith("related")]


def get_group_count(snapshot):
    return len(np.unique(snapshot.example_index.groups))


@pytest.fixture
def make_legacy_snapshot(make_snapshot, monkeypatch):
    """Return a factory of snapshots whose ledger has no `related` array."""

    def write_arrays(self, arrays, original=DatasetStore.write_arrays):
        return original(self, {name: arrays[name] for name in arrays if name != "related"})

    def take():
        with monkeypatch.context() as patch:
            patch.setattr(snapshot_builder, "find_related_pairs", lambda _: np.empty((0, 2), int))
            patch.setattr(DatasetStore, "write_arrays", write_arrays)
            return make_snapshot()

    return take


@pytest.mark.parametrize(
    ("make_files", "scene_count"),
    [
        (lambda: make_variants(range(30)), 30),
        (lambda: make_videos(20, 12), 20),
        (lambda: make_videos(8, 90), 8),
    ],
    ids=["augmented copies", "short videos", "long videos"],
)
def test_related_images_share_a_split(make_snapshot, source, make_files, scene_count):
    files = make_files()
    write_files(source, files)
    snapshot = make_snapshot()
    assert get_splits(snapshot).keys() == files.keys()
    assert list(map(len, get_split_sets(snapshot))) == [1] * scene_count
    assert get_group_count(snapshot) == scene_count
    assert not get_related_findings(snapshot)


def test_new_copies_join_their_originals(make_snapshot, source):
    write_files(source, make_variants(range(30), ["original"]))
    before = get_splits(make_snapshot())
    write_files(source, make_variants(range(30)))
    snapshot = make_snapshot()
    assert before.items() <= get_splits(snapshot).items()
    assert list(map(len, get_split_sets(snapshot))) == [1] * 30


def test_related_images_may_differ_in_class(make_snapshot, source):
    files = make_variants(range(30), ["original"])
    write_files(source, files | {"b/0/mirror.png": encode_image(ImageOps.mirror(make_scene(0)))})
    snapshot = make_snapshot()
    assert (len(get_splits(snapshot)), get_group_count(snapshot)) == (31, 30)


def test_fixed_camera_frames_are_not_linked(make_snapshot, source):
    frames = enumerate(generate_camera_frames(120))
    write_files(source, {f"{'ab'[index % 10 == 0]}/{index}.png": frame for index, frame in frames})
    snapshot = make_snapshot()
    assert get_group_count(snapshot) == 120
    assert not get_related_findings(snapshot)


@pytest.mark.parametrize("count", [3, 10, 40])
def test_similar_objects_on_different_backgrounds_are_not_linked(make_snapshot, source, count):
    write_files(source, make_class_files(count=count))
    assert get_group_count(make_snapshot()) == 2 * count


def test_handwritten_digits_are_not_linked(make_snapshot, tmp_path):
    digits = load_digits()
    np.savez(tmp_path / "digits.npz", x=(digits.images * 15).astype(np.uint8), y=digits.target)
    snapshot = make_snapshot(tmp_path / "digits.npz")
    assert get_group_count(snapshot) > 0.98 * len(digits.target)
    assert not any(finding.blocks_promotion for finding in snapshot.summary.findings)


def test_existing_project_moves_related_images_towards_training(
    make_snapshot, make_legacy_snapshot, source
):
    write_files(source, make_variants(range(80), ["original"]) | make_variants(range(10)))
    before = get_splits(make_legacy_snapshot())
    snapshot = make_snapshot(max_set_aside=0)
    after = get_splits(snapshot)
    assert after != before
    assert all(SPLITS.index(after[name]) <= SPLITS.index(before[name]) for name in before)
    assert list(map(len, get_split_sets(snapshot))) == [1] * 80
    assert not get_related_findings(snapshot)


def test_existing_project_is_blocked_until_it_has_unrelated_test_images(
    make_snapshot, make_legacy_snapshot, source
):
    write_files(source, make_variants(range(20)))
    before = get_splits(make_legacy_snapshot())
    snapshot = make_snapshot(max_set_aside=0)
    [finding] = get_related_findings(snapshot)
    assert get_splits(snapshot) == before
    assert finding.blocks_promotion
    assert "`group`" in finding.remedy

    write_files(source, make_variants(range(20, 50), ["original"]))
    snapshot = make_snapshot()
    assert list(map(len, get_split_sets(snapshot))) == [1] * 50
    assert not get_related_findings(snapshot)


def test_one_video_per_class_blocks_promotion(make_snapshot, source):
    write_files(source, make_videos(2, 80))
    [finding] = get_related_findings(make_snapshot())
    assert finding.blocks_promotion


@pytest.mark.parametrize(("copy_count", "blocks_promotion"), [(2, False), (10, True)])
def test_given_splits_are_kept_and_reported(make_snapshot, source, copy_count, blocks_promotion):
    test_files = make_variants(range(copy_count), ["mirror"], "test/")
    test_files |= make_variants(range(100 + copy_count, 120), ["original"], "test/")
    write_files(source, test_files | make_variants(range(40), ["original", "crop"], "train/"))
    snapshot = make_snapshot()
    splits = get_splits(snapshot)
    assert len(splits) == 100
    assert {name for name in splits if splits[name] == "test"} == test_files.keys()
    assert not any({"train", "validation"} <= item for item in get_split_sets(snapshot))
    [finding] = get_related_findings(snapshot)
    leaked_count = sum({"train", "test"} <= item for item in get_split_sets(snapshot))
    assert finding.message.startswith(f"{leaked_count} of 20 test images")
    assert finding.blocks_promotion == blocks_promotion
