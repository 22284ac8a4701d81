from pathlib import Path

import pytest

from tests.modalities.image.factories import (
    get_splits,
    make_class_files,
    make_png,
    read_index_rows,
    write_files,
)
from tests.modalities.tabular.factories import format_csv, make_bird_rows
from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.config.validation import validate_config
from trainshed.datasets.labels import SPLITS
from trainshed.modalities.snapshotting import open_snapshot

SHAPES = ("disc", "ring", "square")
OUTLINE_GROUPS = {"round": ["disc", "ring"], "angular": ["square"]}


def get_target_labels(snapshot):
    """Map each input to its class name for every target."""
    return {
        str(name): [
            target.classes[index] if index >= 0 else None
            for target, index in zip(snapshot.targets, labels, strict=True)
        ]
        for examples in map(snapshot.get_examples, SPLITS)
        for name, labels in zip(examples.inputs, examples.target_labels, strict=True)
    }


def test_regroup_changes_classes_and_keeps_splits(make_snapshot, source, store):
    before, after = (
        make_snapshot(write_files(source, make_class_files(*SHAPES))),
        make_snapshot(regroup=OUTLINE_GROUPS),
    )
    assert after.targets == (("label", ("angular", "round"), ()),)
    assert get_target_labels(after)["ring/0.png"] == ["round"]
    assert {row["label"] for row in read_index_rows(store, after)} == {"angular", "round"}
    assert get_splits(after) == get_splits(before)
    assert make_snapshot().id == before.id


def test_regroup_keeps_unlisted_label_and_rejects_misspelling(make_snapshot, source):
    snapshot = make_snapshot(
        write_files(source, make_class_files(*SHAPES)), regroup={"round": OUTLINE_GROUPS["round"]}
    )
    assert snapshot.classes == ("round", "square")
    finding = snapshot.summary.findings[-1]
    assert (finding.kind, finding.subject) == ("unlisted_class", "square")
    with pytest.raises(InputError, match=r"lists 'Square', which no.*leaves out 'square'"):
        make_snapshot(regroup=OUTLINE_GROUPS | {"angular": ["Square"]})
    with pytest.raises(InputError, match="only the class any"):
        make_snapshot(regroup={"any": SHAPES})


def test_derived_target_weight_does_not_affect_snapshot_id(make_snapshot, source, store):
    def make_targets(weight):
        return [{"name": "shape"}, {"name": "outline", "regroup": OUTLINE_GROUPS, "weight": weight}]

    plain = make_snapshot(write_files(source, make_class_files(*SHAPES)))
    snapshot = open_snapshot(store, "test", make_snapshot(targets=make_targets(0.5)).id)
    assert snapshot.targets == (("shape", SHAPES, ()), ("outline", ("angular", "round"), ()))
    assert (snapshot.output_count, get_target_labels(snapshot)["ring/0.png"]) == (
        5,
        ["ring", "round"],
    )
    assert snapshot.target_slices == [slice(0, 3), slice(3, 5)]
    assert plain.id != snapshot.id == make_snapshot(targets=make_targets(2)).id


def test_manifest_target_columns_allow_empty_cells(make_snapshot, source):
    lines = [f"{n}.png,{'ab'[n % 2]},{('red', 'blue', '')[n % 3]}" for n in range(60)]
    files = {f"{n}.png": make_png(n) for n in range(60)}
    write_files(source, files | {"list.csv": "\n".join(["path,label,colour", *lines])})
    snapshot = make_snapshot(source / "list.csv", targets=[{}, {"column": "colour"}])
    assert [target.name for target in snapshot.targets] == ["label", "colour"]
    assert [get_target_labels(snapshot)[f"{n}.png"] for n in (1, 2)] == [["b", "blue"], ["a", None]]


def test_target_columns_are_excluded_from_features(make_snapshot, source):
    rows = [row | {"score": float(n % 4 + 3)} for n, row in enumerate(make_bird_rows())]
    bands = {"column": "score", "regroup": {"low": [3, 4.0], "high": [5, 6, 7]}}
    file = write_files(source, {"a.csv": format_csv(rows)}) / "a.csv"
    snapshot = make_snapshot(file, label="kind", targets=[bands, {}])
    assert snapshot.targets == (("score", ("high", "low"), ()), ("kind", ("auk", "gull"), ()))
    assert [column.name for column in snapshot.columns] == ["coast", "length", "mass", "wing"]
    assert get_target_labels(snapshot)["a.csv:3"] == ["low", rows[1]["kind"]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"regroup": {"a": [1, 2], "b": [2]}}, "regroup: the label '2' is in 2 groups"),
        ({"regroup": {"a": 1}}, "regroup.a: expected a list"),
        ({"regroup": OUTLINE_GROUPS, "targets": [{}]}, "put `regroup` inside the target"),
        ({"targets": [{}, {"regroup": OUTLINE_GROUPS}]}, "2 targets are called 'label'"),
        ({"targets": [{"name": "a"}, {"name": "b"}]}, "'a' and 'b' have the same labels"),
        ({"targets": [{"wieght": 1}]}, "did you mean `weight`"),
        ({"data": ["a.csv", {}]}, r"^data\[1\]: expected a string, got {}$"),
    ],
)
def test_invalid_target_settings_name_the_key(keys, message):
    with pytest.raises(InputError, match=message):
        validate_config(DataSettings, {"data": "a"} | keys)


def test_locations_resolve_relative_to_project_directory():
    settings = DataSettings(data=["a.csv", "s3://b/c.csv"]).resolve_locations(Path("/projects"))
    assert settings.locations == ("/projects/a.csv", "s3://b/c.csv")
