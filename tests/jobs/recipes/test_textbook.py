import runpy
from pathlib import Path

import numpy as np
import pytest

from trainshed.project.loader import load_project
from trainshed_jobs.recipes.custom_model.user_model import UserModel

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples/textbook"
MODELS = runpy.run_path(str(EXAMPLE_DIRECTORY / "textbook_models.py"))
COMPARE = runpy.run_path(str(EXAMPLE_DIRECTORY / "compare.py"))
GREY_SHAPE, TEN_CLASSES = (28, 28, 1), {"label": 10}


@pytest.mark.parametrize(
    ("name", "shape", "targets", "parameter_count"),
    [
        ("one_layer", GREY_SHAPE, TEN_CLASSES, 7_850),
        ("two_hidden", GREY_SHAPE, TEN_CLASSES, 118_282),
        ("two_hidden_dropout", GREY_SHAPE, TEN_CLASSES, 118_282),
        ("one_conv", GREY_SHAPE, TEN_CLASSES, 54_410),
        ("one_conv_joined", GREY_SHAPE, TEN_CLASSES, 62_250),
        ("digit_and_parity", GREY_SHAPE, {"digit": 10, "parity": 2}, 50_491),
        ("lenet5", GREY_SHAPE, TEN_CLASSES, 61_706),
        ("one_hidden", GREY_SHAPE, TEN_CLASSES, 101_770),
        ("three_convs", GREY_SHAPE, TEN_CLASSES, 32_074),
        ("three_blocks", (32, 32, 3), TEN_CLASSES, 288_554),
        ("convnet", (150, 150, 3), {"label": 2}, 3_453_121),
        ("convnet_dropout", (150, 150, 3), {"label": 2}, 3_453_121),
        ("three_hidden", (12,), {"label": 2}, 2_126),
    ],
)
def test_a_model_is_accepted_and_has_the_published_weights(name, shape, targets, parameter_count):
    sample = np.zeros((1, *shape), np.float32)
    accepted = UserModel(MODELS[name](shape, targets), name, sample, targets)
    assert accepted.model.count_params() == parameter_count


def test_every_candidate_is_compared_and_has_its_function():
    projects = {file.stem: load_project(file) for file in EXAMPLE_DIRECTORY.glob("*.yaml")}
    listed = {name: project.get_candidate_names() for name, project in projects.items()}
    assert listed == {name: list(scores) for name, scores in COMPARE["PUBLISHED"].items()}
    named = {candidate.model for project in projects.values() for candidate in project.candidates}
    assert named - {None} <= {f"textbook_models:{name}" for name in MODELS}


@pytest.mark.parametrize(
    ("score", "examples", "expected"),
    [(0.9, 10, "better"), (0.891, 10**6, "close"), (0.88, 1000, "close"), (0.88, 2000, "SHORT")],
)
def test_the_verdict_allows_a_point_or_two_standard_errors(score, examples, expected):
    assert COMPARE["compare_accuracy"](score, examples, 0.9) == expected
