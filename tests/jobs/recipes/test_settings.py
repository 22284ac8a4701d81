import math
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.jobs.helpers import create_settings
from trainshed.common.errors import InputError
from trainshed.recipes.backbones import BACKBONES
from trainshed.recipes.candidate import RECIPES_BY_OPTION, Candidate
from trainshed.recipes.settings import Settings

EFFORTS, PRETRAINED_RECIPES = ("quick", "standard", "best"), RECIPES_BY_OPTION["backbone"]


def create_snapshot_stub(examples=2000, shape=(224, 224, 3)):
    modality = "tabular" if len(shape) == 1 else "image"
    summary = SimpleNamespace(counts={"train": examples}, class_counts={})
    return SimpleNamespace(
        shape=shape,
        summary=summary,
        record=SimpleNamespace(detail_size=None),
        modality=modality,
        targets=["label"],
        output_count=2,
    )


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    recipe=st.sampled_from(["scratch", "augmented", *PRETRAINED_RECIPES]),
    effort=st.sampled_from(EFFORTS),
    backbone=st.sampled_from(list(BACKBONES)),
    examples=st.integers(2, 10**7),
    shape=st.tuples(st.integers(1, 1024), st.integers(1, 1024), st.sampled_from([1, 3])),
)
def test_resolved_settings_are_valid_for_any_data_size(recipe, effort, backbone, examples, shape):
    options = {"backbone": backbone} if recipe in PRETRAINED_RECIPES else {}
    actual = create_settings(
        create_snapshot_stub(examples, shape), recipe, effort=effort, **options
    )

    assert Settings.model_validate_json(actual.model_dump_json()) == actual
    assert actual.input_shape == shape
    assert min(actual.working_size) >= (BACKBONES[backbone].stride if options else 2)
    assert math.prod(actual.working_size) <= 400**2
    for phase in actual.phases:
        assert phase.epochs >= 1
        assert 1 <= phase.batch_size <= examples


def test_overrides_apply_to_last_phase_only():
    overrides = {"epochs": 7, "batch_size": 5, "optimizer": "sgd", "learning_rate": 0.25}
    overrides |= {"early_stopping": 2, "time_limit": 60}

    head, top = create_settings(create_snapshot_stub(), "finetune", **overrides).phases

    assert top.model_dump(include=set(overrides)) == overrides
    assert (head,) == create_settings(create_snapshot_stub(), "features").phases


def test_optimizer_override_changes_default_learning_rate():
    (phase,) = create_settings(create_snapshot_stub(), "scratch", optimizer="rmsprop").phases
    assert 1e-4 < phase.learning_rate <= 1e-3


def test_image_size_sets_input_shape_and_working_size():
    actual = create_settings(create_snapshot_stub(), "scratch", image_size=[150, 100])
    assert (actual.input_shape, actual.working_size) == ((150, 100, 3), (150, 100))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((12,), {"recipe": "scratch"}, "scratch is for images, but the data is a table. Use mlp"),
        ((8, 8, 1), {"recipe": "mlp"}, "mlp is for a table, but the data is images"),
        (
            (12,),
            {"recipe": "own", "model": "a:b", "scaling": "unit"},
            "`scaling` does not apply to a table",
        ),
    ],
)
def test_candidate_for_other_modality_is_rejected(shape, options, message):
    with pytest.raises(InputError, match=message):
        create_settings(create_snapshot_stub(shape=shape), **options)


def test_backbone_working_size_is_independent_of_example_count():
    few, many = (
        create_settings(create_snapshot_stub(examples), "features") for examples in (100, 10**6)
    )
    assert few.working_size == many.working_size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"recipe": "scratch", "backbone": "vgg16"},
            "`backbone` applies to features, patches, finetune",
        ),
        ({"recipe": "scratch", "augment": {"flip": True}}, "`augment` applies to augmented, "),
        ({"recipe": "features", "unfreeze": 1}, "`unfreeze` applies to finetune, not to features"),
        ({"recipe": "finetune", "backbone": "vgg16", "unfreeze": 6}, "vgg16 has 5 blocks"),
        ({"recipe": "features", "backbone": "vgg"}, "expected one of .*vgg16"),
        ({"recipe": "augmented", "augment": {"shift": 10}}, "less than or equal to 0.5"),
        ({"recipe": "augmented", "augment": {"flips": True}}, "flips"),
        ({"recipe": "scratch", "learning_rate": "nan"}, "finite"),
        ({"recipe": "scratch", "optimizer": "lion"}, "adamw"),
        ({"recipe": "scratch", "optimizer": {"name": "adam", "rho": 0.9}}, "`rho` applies to rmsp"),
        ({"recipe": "scratch", "rate_schedule": "exponential"}, "give its `factor`"),
        ({"recipe": "scratch", "model": "mine:net"}, "`model` applies to own, not to scratch"),
        ({"model": "../mine.py"}, "expected module:function"),
        ({"epochs": 3}, "set `recipe`, or set a custom `model`"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(ValidationError, match=message):
        Candidate(**options)


def test_a_gpu_gets_larger_defaults_unless_effort_is_quick(shapes):
    def resolve_on_gpu(recipe, effort="standard", **options):
        return create_settings(shapes, recipe, gpus=1, effort=effort, **options)

    full = resolve_on_gpu("finetune")
    assert (full.backbone, full.unfreeze, full.full_finetune) == ("dinov2-base", 12, True)
    assert full.augment
    assert full.phases[1].weight_averaging
    assert full.phases[1].layer_decay < 1
    assert resolve_on_gpu("features").backbone == "dinov2-base"
    assert resolve_on_gpu("augmented").stem_width
    for recipe in ("augmented", "finetune"):
        expected = create_settings(shapes, recipe).model_copy(update={"gpus": 1})
        assert resolve_on_gpu(recipe, "quick") == expected

    partial = resolve_on_gpu("finetune", backbone="resnet18", unfreeze=2)
    assert (partial.backbone, partial.unfreeze, partial.augment) == ("resnet18", 2, None)
    assert (
        partial.phases
        == create_settings(
            shapes, "finetune", effort="standard", backbone="resnet18", unfreeze=2
        ).phases
    )
