"""Property tests of split assignment over random change histories."""

import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.modalities.image.factories import (
    get_assignments,
    get_skip_reasons,
    make_near_duplicate,
    make_png,
    write_files,
)
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS, TEST, TRAIN, UNASSIGNED, VALIDATION
from trainshed.datasets.splits.assignment import SplitRequest, assign_splits
from trainshed.modalities.image.decode import decode_image
from trainshed.modalities.retention import get_referenced_keys
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.storage import open_store

ROW_COUNT = 14
ROW_STRATEGY = st.integers(0, ROW_COUNT - 1)


def build_history_strategy(splits):
    """Generate lists of listings, each mapping a ledger row to (label, given split, group)."""
    example = st.tuples(st.integers(0, 1), st.sampled_from(splits), st.none() | st.integers(0, 4))
    return st.lists(st.dictionaries(ROW_STRATEGY, example, min_size=1), min_size=1, max_size=5)


def replay_history(history, duplicate_pairs):
    """Call `assign_splits` as the snapshot step does; yield each listing with its splits."""
    recorded, groups, seen = np.full(ROW_COUNT, UNASSIGNED, np.int8), {}, set()
    for listing in history:
        seen |= set(listing)
        groups |= {row: group for row, (_, _, group) in listing.items()}
        known_pairs = [pair for pair in duplicate_pairs if seen.issuperset(pair)]
        request = SplitRequest(*np.array([(row, *listing[row][:2]) for row in sorted(listing)]).T)
        memberships = [(row, group) for row, group in groups.items() if group is not None]
        arguments = [np.array(pairs, int).reshape(-1, 2) for pairs in (known_pairs, memberships)]
        assignment = assign_splits(request, recorded, *arguments)
        repeated = assign_splits(request, assignment.recorded_splits, *arguments)
        assert repeated.splits.tolist() == assignment.splits.tolist(), "not idempotent"
        recorded = assignment.recorded_splits
        groups = {row: group for row, group in groups.items() if recorded[row] != UNASSIGNED}
        used = {
            row: split
            for row, split in zip(request.rows, assignment.splits, strict=True)
            if split != UNASSIGNED
        }
        yield listing, known_pairs, used


def assert_no_leakage(listing, duplicate_pairs, used):
    assert all(used[a] == used[b] for a, b in duplicate_pairs if a in used and b in used)
    members = {
        (listing[row][2], split) for row, split in used.items() if listing[row][2] is not None
    }
    assert len(members) == len({group for group, _ in members})


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(
    build_history_strategy([UNASSIGNED]),
    st.lists(st.tuples(ROW_STRATEGY, ROW_STRATEGY), max_size=6),
)
def test_splits_are_stable_and_leak_free(history, copies):
    past_splits = {}
    for listing, known_pairs, used in replay_history(history, copies):
        assert_no_leakage(listing, known_pairs, used)
        for row, split in used.items():
            assert past_splits.setdefault(row, split) == split
        # No holdout example has a duplicate that was ever in training.
        for pair in known_pairs:
            assert not any(
                past_splits.get(a) == TRAIN and used.get(b, TRAIN) != TRAIN
                for a, b in (pair, pair[::-1])
            )
        for row in set(listing) - set(used):
            assert listing[row][2] is not None or any(row in pair for pair in known_pairs)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(
    build_history_strategy([UNASSIGNED, TRAIN, TRAIN, VALIDATION, TEST]),
    st.lists(st.tuples(ROW_STRATEGY, ROW_STRATEGY), max_size=6),
)
def test_given_splits_take_precedence(history, copies):
    for listing, known_pairs, used in replay_history(history, copies):
        assert_no_leakage(listing, known_pairs, used)
        given_splits = {split for _, split, _ in listing.values()} - {TRAIN}
        for row, (_, split, _) in listing.items():
            if split == TEST:
                assert used[row] == TEST
            elif split == VALIDATION:
                assert used.get(row, VALIDATION) == VALIDATION
            elif split == TRAIN:
                assert used.get(row) not in given_splits


@cache
def make_image_bytes(scene, small):
    return make_near_duplicate(make_png(scene, size=64)) if small else make_png(scene, size=64)


CHANGE_STRATEGY = st.tuples(
    st.sampled_from(["add", "add", "delete", "rename", "relabel", "break", "group"]),
    st.integers(10, 24),
    st.booleans(),
)


@settings(derandomize=True, deadline=None, max_examples=25, database=None, phases=[Phase.generate])
@given(st.lists(st.lists(CHANGE_STRATEGY, min_size=1, max_size=12), min_size=2, max_size=5))
def test_splits_and_pixels_survive_garbage_collection(weeks):
    with tempfile.TemporaryDirectory() as temporary_directory:
        source, store = (
            Path(temporary_directory, "images"),
            open_store(f"{temporary_directory}/store"),
        )
        files = {f"{'ab'[n % 2]}/p{n}-{n}.img": (n, False) for n in range(20)}
        past_splits, older = defaultdict(set), None
        for week, changes_made in enumerate(weeks):
            broken = apply_changes(files, changes_made, week)
            shutil.rmtree(source, ignore_errors=True)
            write_files(
                source, {name: make_image_bytes(*image) for name, image in files.items()} | broken
            )
            data_settings = DataSettings(
                data=str(source), group={"pattern": r"p\d+"}, max_set_aside=1
            )
            snapshot = take_snapshot(store, "test", data_settings)
            referenced_keys = get_referenced_keys(store, "test", [older.id] if older else [])
            for key in {entry.key for entry in store.list()} - referenced_keys:
                store.delete(key)

            assert sorted([*get_assignments(snapshot), *get_skip_reasons(snapshot)]) == sorted(
                [*files, *broken]
            )
            for split in SPLITS:
                inputs = snapshot.get_examples(split).inputs
                expected = [
                    decode_image(make_image_bytes(*files[name]), snapshot.shape) for name in inputs
                ]
                assert np.array_equal(snapshot.get_pixels(split)[:], expected)
                for name in inputs:
                    past_splits[files[name][0]].add(split)
            assert all(len(splits) == 1 for splits in past_splits.values())
            assert older is None or snapshot.get_unseen_mask(older).all()
            older = snapshot


def apply_changes(files, changes_made, week):
    """Modify `files` in place, and return this week's corrupt files."""
    broken = {}
    for step, (kind, scene, small) in enumerate(changes_made):
        name = f"{'ab'[scene % 2]}/p{scene}-{week}-{step}.img"
        if kind == "add":
            files[name] = (scene, small)
        elif kind == "break":
            broken[f"{name}.png"] = make_image_bytes(scene, False)[:100]
        else:
            with suppress(StopIteration):
                image = files.pop(next(key for key in files if files[key][0] == scene))
                if kind == "relabel":
                    files["ba"[scene % 2] + name[1:]] = image
                elif kind != "delete":
                    files[name.replace(f"p{scene}", "p99") if kind == "group" else name] = image
    return broken
