import json
import zipfile

import numpy as np
import pytest

from tests.jobs.helpers import compute_accuracy, create_settings, create_snapshot, run_training
from tests.modalities.tabular.factories import make_bird_rows, write_table_file
from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.values import build_structured_array
from trainshed.storage import open_store
from trainshed_jobs.modalities.tabular.encoding import build_default_encoder
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import compute_outputs, convert_to_model_input

SPECIAL_COLUMN_NAMES = ("logits", "größe/m² (%)", "7", "a b", "a-b")


@pytest.fixture(scope="module")
def trained_mlp(tmp_path_factory):
    """Train one model on a table with special column names, outliers and missing values."""
    directory = tmp_path_factory.mktemp("mlp")
    rows = make_bird_rows(900)
    for index, row in enumerate(rows):
        row |= dict(
            zip(
                SPECIAL_COLUMN_NAMES, (1, row.pop("mass"), "x", 1e9 + index % 7 * 1e3), strict=False
            )
        )
        row |= {"a-b": 1e30 if index == 3 else 0, "ring": f"ring-{index}"}
        row["was_born"] = str(np.datetime64("1990-01-01") + np.timedelta64(index * 389 % 900, "D"))
        row["wing"] = None if index % 3 == 0 else row["wing"]
        row["measured"] = ("yes", "no", "")[index % 3 == 0 if index % 5 else 2]
    store = open_store(str(directory / "store"))
    targets = [{"column": "kind"}, {"column": "measured", "weight": 0.5}]
    snapshot = create_snapshot(
        store, "birds", write_table_file(directory / "birds.csv", rows), targets=targets
    )
    outcome, _ = run_training(store, snapshot, create_settings(snapshot, "mlp"), directory)
    return snapshot, outcome, keras.saving.load_model(outcome.model_file)


def test_mlp_learns_every_target(trained_mlp):
    snapshot, outcome, _ = trained_mlp
    probabilities, labels = (
        outcome.probabilities["test"],
        snapshot.get_examples("test").target_labels,
    )
    assert np.mean(probabilities[:, :2].argmax(axis=1) == labels[:, 0]) > 0.93
    known = labels[:, 1] >= 0  # whether the wing is missing
    assert np.mean(probabilities[known, 2:].argmax(axis=1) == labels[known, 1]) > 0.97


def test_saved_model_takes_named_inputs_and_matches_stored_probabilities(trained_mlp):
    snapshot, outcome, model = trained_mlp
    rows = snapshot.get_rows("test")
    names = ("logits__7", "groe_m2", "column_7", "a_b__2", "a_b__3")
    inputs = {name: rows[name] for name in ("length", "wing", "coast", "was_born")}
    inputs |= {name: rows[column] for name, column in zip(names, SPECIAL_COLUMN_NAMES, strict=True)}
    actual = model.predict(inputs, verbose=0)
    np.testing.assert_allclose(np.hstack(actual), outcome.probabilities["test"], atol=1e-4)


def test_model_handles_unseen_categories_case_variants_and_extreme_numbers(trained_mlp):
    snapshot, _, model = trained_mlp
    rows = snapshot.get_rows("test")[[0] * 7]
    rows["coast"][:4] = "north", "", "EAST", "east"
    rows["length"][4:] = np.nan, 3e38, -np.inf
    actual = compute_outputs(model, rows)
    np.testing.assert_allclose(actual[[0, 2]], actual[[1, 3]], atol=1e-6)
    assert not np.allclose(actual[0], actual[2], atol=0.01)
    np.testing.assert_allclose(actual.sum(axis=1), 2, atol=1e-5)


def test_model_file_has_only_keras_layers_and_no_identifier_values(trained_mlp):
    config = zipfile.ZipFile(trained_mlp[1].model_file).read("config.json").decode()
    modules = set()
    json.loads(config, object_hook=lambda node: modules.add(node.get("module", "keras")))
    assert {module.partition(".")[0] for module in modules} == {"keras"}
    assert "ring-" not in config


def test_mlp_learns_from_categorical_columns_only(tmp_path):
    rows = [
        {"a": f"a{n % 30}", "b": f"b{n // 30}", "kind": "xy"[n % 30 % 4 == 0]} for n in range(600)
    ]
    store = open_store(str(tmp_path / "store"))
    snapshot = create_snapshot(
        store, "text", write_table_file(tmp_path / "a.csv", rows), label="kind"
    )
    outcome, _ = run_training(store, snapshot, create_settings(snapshot, "mlp"), tmp_path)
    assert compute_accuracy(outcome, snapshot) == 1


def test_plain_encoder_standardises_with_training_statistics():
    def make_rows(numbers, categories):
        columns = Column(name="x", kind="number"), Column(name="w", kind="text")
        return build_structured_array(
            dict(zip(columns, (np.float32(numbers), categories), strict=True))
        )

    encoder = build_default_encoder(
        make_rows([1, 3, np.nan, 1, 3, np.nan], ["b", "a", "b", "", "b", "b"]), {}
    )
    actual = encoder.predict_on_batch(
        convert_to_model_input(encoder, make_rows([5, np.nan, 1], ["a", "b", "new"]))
    )
    np.testing.assert_array_equal(actual, [[3, 0, 1], [0, 1, 0], [-1, 0, 0]])
    assert not encoder.weights
