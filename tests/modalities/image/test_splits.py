"""Example-based tests of split assignment."""

import shutil

import numpy as np
import pytest

from tests.modalities.image.factories import (
    get_assignments,
    get_first_input,
    get_skip_reasons,
    get_splits,
    make_class_files,
    make_near_duplicate,
    make_png,
    write_files,
)
from trainshed.common.errors import InputError
from trainshed.datasets.labels import TEST, TRAIN, UNASSIGNED, VALIDATION
from trainshed.datasets.splits.stratification import stratify_splits

FILES = make_class_files(count=20)
GROUP_BY_NAME = {"pattern": r"^(p\d+)-"}


def test_splits_are_stratified_and_depend_only_on_content(make_snapshot, source, tmp_path):
    files = FILES | make_class_files("ring", count=100)
    snapshot = make_snapshot(write_files(source, files))
    assert snapshot.summary.class_counts["disc"] == {"train": 14, "validation": 3, "test": 3}
    assert snapshot.summary.class_counts["ring"] == {"train": 70, "validation": 15, "test": 15}
    renamed = {
        f"{name.split('/')[0]}/{name[::-1].replace('/', '')[1:]}": content
        for name, content in files.items()
    }
    assert make_snapshot(write_files(tmp_path / "elsewhere", renamed), "other").id == snapshot.id


def test_stratification_is_deterministic():
    splits = stratify_splits(
        np.arange(12), np.zeros(12, int), np.full(12, UNASSIGNED), [VALIDATION, TEST]
    )
    # Empty splits first; then the least of (n + 0.5) / 0.7 and (n + 0.5) / 0.15.
    assert splits.tolist() == [TRAIN, TEST, VALIDATION, *[TRAIN] * 6, TEST, VALIDATION, TRAIN]


def test_large_dataset_has_smaller_validation_fraction():
    splits = stratify_splits(
        np.arange(60_000), np.zeros(60_000, int), np.full(60_000, UNASSIGNED), [VALIDATION]
    )
    assert np.bincount(splits).tolist() == [56_000, 4_000]


def test_split_survives_rename_relabel_and_deletion(make_snapshot, source):
    before = make_snapshot(write_files(source, FILES))
    moved, deleted = get_first_input(before, "test"), get_first_input(before, "train")
    (source / moved).rename(source / "square/corrected.png")
    (source / deleted).unlink()
    during = make_snapshot(write_files(source, make_class_files(count=20, start=20)))
    assert get_assignments(during)["square/corrected.png"] == ("square", "test")
    assert during.count_class_changes(before) == {"disc": (20, 1, 1), "square": (20, 0, 0)}
    assert (
        "Since snapshot " + before.id + ": 40 added, 1 removed, 1 relabelled"
        in during.summary.format_lines()
    )
    after = make_snapshot(write_files(source, {deleted: FILES[deleted]}))
    assert get_splits(after).items() >= get_splits(before).items() - {(moved, "test")}


def test_duplicate_inherits_split_of_deleted_original(make_snapshot, source):
    before = make_snapshot(write_files(source, FILES))
    for name in FILES:
        (source / name).unlink()
    after = make_snapshot(
        write_files(
            source, {f"{name}.jpg": make_near_duplicate(content) for name, content in FILES.items()}
        )
    )
    assert get_splits(after) == {f"{name}.jpg": split for name, split in get_splits(before).items()}


def test_identical_files_are_all_used_and_form_one_group(make_snapshot, source):
    snapshot = make_snapshot(
        write_files(source, FILES | {f"{name}.bak": content for name, content in FILES.items()})
    )
    test = snapshot.get_examples("test")
    assert len(get_assignments(snapshot)) == 80
    assert len(set(test.ids)) == len(test) == 2 * len(set(test.groups)) == 12


def test_unseen_mask_excludes_given_test_examples_used_in_training(make_snapshot, source, tmp_path):
    before = make_snapshot(write_files(source, FILES))
    tested = [get_first_input(before, split) for split in ("train", "validation", "test")]
    given = {
        f"{'test' if name in tested else 'train'}/{name}": content
        for name, content in FILES.items()
    }
    original = given[f"test/{tested[0]}"]
    given[f"test/{tested[0]}"] = make_near_duplicate(original)
    after = make_snapshot(write_files(tmp_path / "given", given))
    unseen = dict(
        zip(after.get_examples("test").inputs, after.get_unseen_mask(before), strict=True)
    )
    assert unseen == {f"test/{name}": name == tested[2] for name in tested}


def test_training_duplicate_of_test_example_is_excluded(make_snapshot, source):
    test = make_class_files(count=3, prefix="test/", start=50)
    duplicates = {
        "train/disc/same.png": test["test/disc/50.png"],
        "train/square/small.jpg": make_near_duplicate(test["test/square/50.png"]),
    }
    snapshot = make_snapshot(
        write_files(source, make_class_files(count=20, prefix="train/") | test | duplicates)
    )
    assert set(snapshot.get_examples("test").inputs) == set(test)
    assert get_skip_reasons(snapshot) == {
        "train/disc/same.png": "a duplicate of test/disc/50.png, which is in the test split",
        "train/square/small.jpg": "a duplicate of test/square/50.png, which is in the test split",
    }


def test_identical_images_with_conflicting_labels_are_excluded(make_snapshot, source):
    before = make_snapshot(write_files(source, FILES))
    during = make_snapshot(
        write_files(source, {"square/same.png": FILES["disc/0.png"] + b"other bytes"})
    )
    assert get_skip_reasons(during) == {
        "disc/0.png": "identical to square/same.png, which is labelled square",
        "square/same.png": "identical to disc/0.png, which is labelled disc",
    }
    (source / "square/same.png").unlink()
    assert make_snapshot().id == before.id


def test_exceeding_max_set_aside_raises(make_snapshot, source):
    write_files(
        source,
        FILES | {f"square/x{number}.png": FILES[f"disc/{number}.png"] for number in range(3)},
    )
    with pytest.raises(InputError, match=r"(?s)3 of the 20 images of class disc.*identical to"):
        make_snapshot()
    assert len(get_skip_reasons(make_snapshot(max_set_aside=0.2))) == 6


@pytest.mark.parametrize(("group", "separator"), [("subfolder", "/"), (GROUP_BY_NAME, "-")])
def test_a_group_stays_in_one_split_across_classes(make_snapshot, source, group, separator):
    files = {
        f"{name}/p{number % 7}{separator}{number}.png": make_png(number, name)
        for name in ("disc", "square")
        for number in range(21)
    }
    snapshot = make_snapshot(write_files(source, files), group=group)
    assert (
        len({(name.split("/")[1][:2], split) for name, split in get_splits(snapshot).items()}) == 7
    )
    assert snapshot.summary.counts == {"train": 30, "validation": 6, "test": 6}


def test_newly_declared_group_moves_holdout_members_to_training(make_snapshot, source):
    before = make_snapshot(write_files(source, FILES))
    for split in ("train", "validation", "test"):
        (source / get_first_input(before, split)).rename(source / f"disc/p1-{split}.png")
    late = make_snapshot(group=GROUP_BY_NAME)
    assert not get_skip_reasons(late)
    assert late.summary.counts == {"train": 30, "validation": 5, "test": 5}
    assert {split for name, split in get_splits(late).items() if "p1-" in name} == {"train"}


def test_newly_declared_groups_that_empty_the_test_split_are_reassigned(make_snapshot, source):
    files = {
        f"{name}/p{2 * (n // 8) + offset}-{n}.png": make_png(n, name)
        for offset, name in enumerate(("disc", "square"))
        for n in range(80)
    }
    before = make_snapshot(write_files(source, files))
    late = make_snapshot(group=GROUP_BY_NAME)
    assert sum(late.summary.counts.values()) == len(files)
    assert late.summary.counts["test"] >= 16
    assert len({(name.split("-")[0], split) for name, split in get_splits(late).items()}) == 20
    assert not late.get_unseen_mask(before).any()  # so the gate ignores the inflated champion


def test_rare_spelling_of_a_class_directory_is_merged_unless_confirmed(make_snapshot, source):
    write_files(source, FILES | {f"Disc/{n}.png": make_png(100 + n, "disc") for n in range(3)})
    snapshot = make_snapshot()
    assert snapshot.classes == ("disc", "square")
    assert sum(snapshot.summary.class_counts["disc"].values()) == 23
    assert "stray_label" in [finding.kind for finding in snapshot.summary.findings]
    assert "Disc" in make_snapshot(regroup={"Disc": ["Disc"]}).classes


def test_new_image_linking_two_splits_is_excluded(make_snapshot, source):
    before = make_snapshot(write_files(source, FILES))
    (source / get_first_input(before, "test")).rename(source / "disc/p1-old.png")
    write_files(
        source, {"disc/p1-new.jpg": make_near_duplicate(FILES[get_first_input(before, "train")])}
    )
    after = make_snapshot(group=GROUP_BY_NAME)
    assert "would join two splits" in get_skip_reasons(after)["disc/p1-new.jpg"]
    assert after.id == before.id


def test_a_group_keeps_its_split_after_all_its_members_are_replaced(make_snapshot, source):
    def write_and_split(start):
        for name in ("disc", "square"):
            write_files(
                source, {f"{name}/p{n}-{start}.png": make_png(start + n, name) for n in range(10)}
            )
        return {
            name.split("-")[0]: split
            for name, split in get_splits(make_snapshot(group=GROUP_BY_NAME)).items()
        }

    first = write_and_split(0)
    shutil.rmtree(source)
    assert write_and_split(10) == first


def test_images_unmatched_by_group_pattern_are_reported(make_snapshot, source):
    write_files(
        source,
        make_class_files() | {f"disc/rex_{number}.png": make_png(number) for number in (50, 51)},
    )
    summary = make_snapshot(group={"pattern": "^(.+)_"}).summary
    notes, [finding] = summary.notes, summary.findings
    assert "2 examples are duplicates or members of a group. They form one set," in notes[1]
    assert finding.message.startswith("Images without a group are split individually: disc/0.png")
    assert finding.message.endswith("and 15 more.")


def test_empty_split_error_mentions_recorded_splits(make_snapshot, source):
    make_snapshot(
        write_files(
            source, make_class_files(prefix="train/") | make_class_files(prefix="val/", start=10)
        )
    )
    with pytest.raises(InputError, match=r"nothing for the validation split.*earlier runs"):
        make_snapshot(source / "train")


def test_error_lists_conflicts_when_all_labels_conflict(make_snapshot, source):
    write_files(
        source, {f"{name}/{index}.png": make_png(index) for name in "ab" for index in range(5)}
    )
    with pytest.raises(InputError, match=r"identical to b/0\.png"):
        make_snapshot(max_set_aside=1)
