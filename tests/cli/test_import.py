import json
from pathlib import Path

import keras
import numpy as np
import pytest

import trainshed
from tests.images import write_shapes
from tests.pipeline.parcels import ACCEPT_LEAKS, generate_parcels, write_rows
from trainshed.database.context import StorageContext
from trainshed.results.overview import get_project_details

LENGTH = "length (cm)"


def save_threshold_model(file, threshold=0.5, activation="sigmoid"):
    """Save a model of (weight, length) whose one output is the score of `small`."""
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, activation)])
    model.set_weights([np.array([[0.0], [-12.0]]), np.array([12 * threshold])])
    model.save(file)
    return model


@pytest.fixture
def parcels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_rows(tmp_path / "parcels.csv", generate_parcels(600), ["weight", LENGTH, "size"])


def import_parcel_model(parcels, **options):
    options = {"data": parcels, "label": "size", "columns": ["weight", LENGTH]} | options
    return trainshed.import_model("parcels", "old.keras", **options)


def train_challenger(parcels):
    options = {"recipes": ["mlp"], "effort": "quick", "accept": ACCEPT_LEAKS}
    return trainshed.train(parcels, name="parcels", label="size", **options)


def test_undeclared_model_is_unchanged_and_compared_only_on_newer_rows(parcels):
    original = save_threshold_model("old.keras", threshold=0.9)
    imported = import_parcel_model(parcels)
    [answer] = trainshed.predict("parcels", {"weight": 0.3, LENGTH: 0.8})

    assert answer.probabilities["small"] == pytest.approx(
        original.predict_on_batch(np.array([[0.3, 0.8]])).item(), abs=1e-6
    )
    stored = Path(imported.candidates[0].model).with_name("original.keras")
    assert stored.read_bytes() == Path("old.keras").read_bytes()
    assert [finding.kind for finding in imported.findings] == ["training_data_unknown"]
    [event] = get_project_details(StorageContext.open().database, "parcels")["history"]
    assert event["run_kind"] == "import"
    with pytest.raises(trainshed.InputError, match="All 600 examples"):
        trainshed.evaluate("parcels", parcels)
    assert "was imported" in train_challenger(parcels).gate.reason

    rows = generate_parcels(600) + generate_parcels(600, seed=1)
    result = train_challenger(write_rows(Path(parcels), rows, ["weight", LENGTH, "size"]))

    compared_count = result.gate.evidence["challenger"]["examples"]
    assert compared_count == result.snapshot.counts["test"] - imported.candidates[0].test.examples
    assert result.gate.decision == "promoted"


def test_declared_training_rows_are_left_out_even_if_they_arrive_later(parcels, tmp_path):
    save_threshold_model("old.keras", activation=None)
    declared = generate_parcels(600)[:100] + generate_parcels(50, seed=1)
    imported = import_parcel_model(parcels, trained_on=write_rows(tmp_path / "old.csv", declared))

    result = trainshed.evaluate(
        "parcels",
        write_rows(tmp_path / "all.csv", generate_parcels(600) + generate_parcels(50, seed=1)),
    )

    assert (result.seen_count, result.example_count) == (150, 500)
    assert f"On the {result.reported.examples} of them that it has not seen" in imported.gate.reason


def test_rows_that_are_equal_only_in_the_models_columns_are_not_seen(parcels, tmp_path):
    def write_rounded(name, seed):
        rows = [row | {LENGTH: round(row[LENGTH])} for row in generate_parcels(300, seed)]
        return write_rows(tmp_path / name, rows)

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.set_weights([np.array([[-12.0]]), np.array([6.0])])
    model.save("old.keras")
    data = write_rounded("rounded.csv", 0)
    import_parcel_model(data, columns=[LENGTH], trained_on=data)

    assert trainshed.evaluate("parcels", write_rounded("new.csv", 1)).example_count == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["small", "large"]}, "does not beat the baseline"),
        ({"classes": ["a", "b", "c"]}, "has 1 outputs, but 3 are named"),
        ({"columns": []}, "takes 2 values per row"),
        ({"columns": ["weight", "height"]}, "needs height"),
        ({"data": None, "label": None}, "no project 'parcels' yet"),
    ],
)
def test_wrong_declarations_are_refused(parcels, options, message):
    save_threshold_model("old.keras")
    with pytest.raises(trainshed.InputError, match=message):
        import_parcel_model(parcels, **options)


def test_image_model_is_imported_with_its_scaling_inferred(workspace):
    write_shapes(workspace.path / "photos", per_class=50, size=16)
    images = keras.utils.image_dataset_from_directory(workspace.path / "photos", image_size=(8, 8))
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.GlobalMaxPool2D(), keras.layers.Dense(2, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.2), "sparse_categorical_crossentropy")
    model.fit(images.map(lambda x, y: (x / 127.5 - 1, y)), epochs=8, verbose=0)
    model.save(workspace.path / "old.keras")
    (workspace.path / "text.keras").write_text("not a model")

    result = workspace.run_json(
        "import", "shapes", "old.keras", "--data=photos", "--trained-on=none"
    )
    scores = workspace.run_json("evaluate", "shapes", "photos")
    workspace.run_in_process("predict", "shapes", "photos", "-o", "out.csv")
    refusal = workspace.run_in_process("import", "shapes", "text.keras", status=2)

    assert result["gate"]["version"] == scores["version"] == 1
    assert scores["example_count"] == 100 and scores["scores"]["accuracy"] > 0.9
    assert [finding["kind"] for finding in result["findings"]] == ["scaling_inferred"]
    champion = workspace.path / ".trainshed/store/projects/shapes/champion.json"
    assert json.loads(champion.read_text())["input"]["shape"] == [8, 8, 3]
    assert "does not load" in refusal.stderr
