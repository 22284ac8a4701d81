import io
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import trainshed
from tests.images import write_shapes
from tests.pipeline.parcels import ACCEPT_LEAKS, generate_parcels


def get_probabilities(answers):
    return np.array([list(answer.probabilities.values()) for answer in answers])


def test_import_loads_no_library(workspace):
    program = "import sys, trainshed; print([m for m in sys.modules if m.startswith('trainshed')])"
    assert workspace.run_python(program) == "['trainshed']\n"


def test_every_form_of_an_image_gives_the_same_prediction(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(trained.path)
    write_shapes(tmp_path, per_class=2, size=(50, 70), seed=9)
    files, model = sorted(tmp_path.glob("*/*")), trainshed.load("shapes")
    images = [Image.open(file) for file in files]
    array, expected = np.stack(images), get_probabilities(model.predict(files))

    for inputs in (
        tmp_path,
        images,
        array,
        list(array),
        array / 255,
        (file.read_bytes() for file in files),
        [io.BytesIO(file.read_bytes()) for file in files],
    ):
        np.testing.assert_allclose(get_probabilities(model.predict(inputs)), expected, atol=1e-5)
    for single in (files[0], images[0], array[0], files[0].read_bytes()):
        np.testing.assert_allclose(
            get_probabilities(model.predict(single)), expected[:1], atol=1e-5
        )
    assert model.predict(b"text")[0].error
    for inputs, message in [
        (array - 128.0, "range from -1"),
        ([3], "not int"),
        ({"a": 1}, "table"),
    ]:
        with pytest.raises(trainshed.InputError, match=message):
            model.predict(inputs)
    labels = [file.parent.name for file in files]
    for data in (array, images):
        assert trainshed.evaluate("shapes", data, labels).example_count == 4


def test_load_opens_an_export_or_a_model_file_without_a_store(trained, tmp_path, monkeypatch):
    trained.run_in_process("export", "shapes", str(tmp_path / "served"), "--format=keras")
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained.result["candidates"][0]["model"], "copy.keras")
    image = next((trained.path / "my photos/disc").iterdir())

    assert trainshed.predict("copy.keras", image)[0].label == "disc"
    assert trainshed.load("./served").predict(image)[0].label == "disc"
    assert not (tmp_path / ".trainshed").exists()
    assert trainshed.load("served").version == 1
    with pytest.raises(trainshed.InputError, match="neither an export"):
        trainshed.load(tmp_path)


def test_frames_train_evaluate_and_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, new = (pd.DataFrame(generate_parcels(300, seed)).drop(columns="load") for seed in (0, 1))
    options = {"name": "parcels", "recipes": ["mlp"], "effort": "quick", "accept": ACCEPT_LEAKS}

    first = trainshed.train(frame, label="size", **options)
    second = trainshed.train(frame[::-1], label="size", **options)
    result = trainshed.evaluate("parcels", new.drop(columns="size"), new["size"], by="depot")

    assert (first.gate.decision, second.status) == ("promoted", "unchanged")
    assert (result.example_count, len(result.slices)) == (300, 3)
    for inputs in (new, pa.table(new), new.to_dict("list"), new.to_dict("records")):
        answers = trainshed.predict("parcels", inputs)
        assert (
            np.mean([answer.label for answer in answers] == new["size"]) == result.scores.accuracy
        )
        assert answers[-1].input == "299"
    [single] = trainshed.predict("parcels", new.iloc[-1])
    assert single.confidence == pytest.approx(answers[-1].confidence, abs=1e-5)
    with pytest.raises(trainshed.InputError, match="no column 'weight'"):
        trainshed.evaluate("parcels", new.drop(columns="weight"))
    assert not list((tmp_path / ".trainshed/in-memory").glob("*/*"))
