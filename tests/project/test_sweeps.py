import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.common.errors import InputError
from trainshed.project.definition import Project
from trainshed.project.loader import load_project
from trainshed.project.overrides import Overrides


@pytest.fixture
def load_sweep(tmp_path):
    def load(*entries):
        listed = "".join(f"  - {entry}\n" for entry in entries)
        (tmp_path / "p.yaml").write_text(f"name: p\ndata: d\ncandidates:\n{listed}")
        return load_project(tmp_path / "p.yaml")

    return load


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        ("{recipe: features, backbone: [vgg16, resnet18]}", "features-vgg16 features-resnet18"),
        ("{recipe: [scratch, augmented]}", "scratch augmented"),
        ("{name: a, recipe: [scratch, augmented]}", "a-scratch a-augmented"),
        ("{model: [mine:LeNet, mine:wide], seed: [1]}", "lenet-seed1 wide-seed1"),
        ("{recipe: mlp, learning_rate: [0.01, 1e-3]}", "mlp-lr0_01 mlp-lr1e-3"),
        ("{name: a, recipe: augmented, augment: {flip: [true, false]}}", "a-fliptrue a-flipfalse"),
        ("{name: a, recipe: scratch, image_size: [[32, 64], 96]}", "a-is32x64 a-is96"),
        ("{name: a, recipe: mlp, optimizer: [{name: sgd}, {name: adam}]}", "a-1 a-2"),
        ("{recipe: scratch, image_size: [32, 64]}", "scratch"),
        ("{recipe: scratch, resources: {tolerations: [{key: a}, {key: b}]}}", "scratch"),
    ],
)
def test_swept_candidates_are_named_by_values(entry, names, load_sweep):
    assert load_sweep(entry).get_candidate_names() == names.split()


def test_nested_sweep_preserves_sibling_keys(load_sweep):
    project = load_sweep("{recipe: augmented, augment: {rotation: [5, 10], shift: 0.1}}")
    actual = [
        (candidate.augment.rotation, candidate.augment.shift) for candidate in project.candidates
    ]
    assert actual == [(5, 0.1), (10, 0.1)]


def test_swept_list_entry_supports_nested_lists(load_sweep):
    project = load_sweep(
        "{recipe: mlp, optimizer: [adam, {name: [sgd, rmsprop], momentum: [0, 0.9]}]}"
    )
    assert [
        (candidate.optimizer.name, candidate.optimizer.momentum) for candidate in project.candidates
    ] == [*(("adam", None), ("sgd", 0), ("sgd", 0.9), ("rmsprop", 0), ("rmsprop", 0.9))]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.fixed_dictionaries(
        {
            key: st.lists(values, min_size=1, max_size=4, unique=True)
            for key, values in {
                "epochs": st.integers(1, 99),
                "seed": st.integers(0, 2**31 - 1),
                "learning_rate": st.floats(1e-9, 10),
            }.items()
        }
    )
)
def test_grid_has_each_combination_once_and_round_trips(lists):
    project = Project(name="p", data="d", candidates=[{"recipe": "scratch"} | lists])

    points = {tuple(getattr(candidate, key) for key in lists) for candidate in project.candidates}

    assert len(points) == len(project.candidates) == math.prod(map(len, lists.values()))
    assert all(v in lists[key] for point in points for key, v in zip(lists, point, strict=True))
    assert Overrides().apply_to(project).resolve_candidates() == project.resolve_candidates()


def test_sweep_error_reports_index_in_file(load_sweep):
    with pytest.raises(InputError, match=r"candidates\[1\]\.epochs: expected an integer.*'x'$"):
        load_sweep("{recipe: scratch, seed: [1, 2, 3]}", "{recipe: mlp, epochs: [1, x]}")
    with pytest.raises(InputError, match=r"candidates\[0\]\.epochs: expected"):
        load_sweep("{recipe: mlp, epochs: []}")


def test_oversized_grid_is_rejected_before_expansion(load_sweep):
    values = list(range(1, 1001))
    with pytest.raises(InputError, match="expand to 1,000,000,000 candidates; the limit is 64"):
        load_sweep(f"{{recipe: mlp, epochs: {values}, seed: {values}, batch_size: {values}}}")
    with pytest.raises(InputError, match="expand to 1,000,001 candidates"):
        load_sweep(
            f"{{recipe: mlp, rate_schedule: [cosine, {{after: {values}, every: {values}}}]}}"
        )


def test_overriding_swept_key_merges_and_renames_candidates(load_sweep):
    project = load_sweep(
        "{recipe: finetune, backbone: [vgg16, resnet50]}", "{recipe: mlp, seed: [1, 2]}"
    )
    changed = Overrides(backbone="resnet18").apply_to(project)
    assert changed.get_candidate_names() == ["finetune", "mlp-seed1", "mlp-seed2"]
