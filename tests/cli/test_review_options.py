import csv

import numpy as np
import pytest
from PIL import Image

import trainshed
from tests.images import write_shapes


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Six new shapes, and 12 images of noise."""
    directory = write_shapes(tmp_path_factory.mktemp("inputs"), per_class=3, seed=9)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3))):
        Image.fromarray(pixels.astype("uint8")).save(directory / f"noise-{index}.png")
    return str(directory)


def read_rows(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def test_predict_marks_noise_and_fails_on_drift_as_its_export_marks_it(trained, inputs, tmp_path):
    arguments = ("predict", "shapes", inputs, "-o", str(tmp_path / "out.csv"))
    process = trained.run_in_process(*arguments, "--fail-on-drift", status=2)
    assert "`fail_on_drift` is set" in process.stderr
    reviews = {row["input"]: row["review"] for row in read_rows(tmp_path / "out.csv")}
    noise_reviews = {review for name, review in reviews.items() if name.startswith("noise")}
    assert noise_reviews == {"out_of_distribution"}

    trained.run_in_process("export", "shapes", str(tmp_path / "served"), "--format=keras")
    model = trainshed.load(tmp_path / "served")
    assert [answer.review for answer in model.predict(inputs)] == list(reviews.values())
    assert 0 < model.card.min_confidence <= 1


def test_cost_option_is_applied_and_validated(trained, inputs, tmp_path):
    arguments = ("predict", "shapes", inputs, "-o", str(tmp_path / "out.csv"), "--cost")
    assert trained.run_json(*arguments, "disc=5")["policy"]["class_costs"] == {"disc": 5}
    for cost, message in (("disc", "CLASS=NUMBER"), ("disk=2", "'disk'"), ("disc=0", "greater")):
        assert message in trained.run_in_process(*arguments, cost, status=2).stderr


def test_suggest_writes_the_requested_count(trained, inputs, tmp_path):
    arguments = ("suggest", "shapes", inputs, "-o", str(tmp_path / "next.csv"), "-n")
    assert "suggests 3 of 18 inputs" in trained.run_in_process(*arguments, "3").stdout
    assert not any(row["input"].startswith("noise") for row in read_rows(tmp_path / "next.csv"))
    assert "from 1 to 5,000" in trained.run_in_process(*arguments, "0", status=2).stderr
