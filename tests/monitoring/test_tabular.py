import zipfile

import numpy as np
import pytest

from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.values import build_structured_array
from trainshed.monitoring.input_drift import detect_input_drift
from trainshed.monitoring.reference import read_reference
from trainshed.monitoring.tabular import TableReference
from trainshed.problems.model_card import ModelCard

KINDS = {"size": "number", "noise": "number", "sparse": "number", "city": "text", "day": "time"}
COLUMNS = tuple(Column(name=name, kind=kind) for name, kind in KINDS.items())


def sample_rows(count, seed, label=None):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count) if label is None else np.full(count, label)
    values = [
        rng.normal(3 * labels),
        rng.normal(size=count),
        np.where(rng.random(count) < 0.3, np.nan, rng.random(count)),
        np.array(["Oslo", "Rome", "Lima", "Kyiv"], object)[labels + rng.integers(2, size=count)],
        rng.random(count) + 100 * seed,
    ]
    return build_structured_array(dict(zip(COLUMNS, values, strict=True))), labels


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "model.keras"
    card = ModelCard(classes=("a",), decision_weights=(1,), input_shape=(5,), columns=COLUMNS)
    zipfile.ZipFile(file, "w").close()
    assert read_reference(file, card) is None
    train, _ = sample_rows(2000, 0)
    TableReference.from_rows(COLUMNS, train, *sample_rows(600, 1)).write_to_archive(file)
    return read_reference(file, card)


def find_causes(reference, rows):
    counts = np.concatenate(reference.inspect_inputs(rows, None).histograms)
    return [item.cause for item in detect_input_drift(reference, counts) if item.cause]


@pytest.mark.parametrize("label", [None, 0, 2])
@pytest.mark.parametrize("count", [1, 8, 100, 20_000])
def test_no_drift_at_any_batch_size_or_class_mix(reference, count, label):
    for seed in range(2, 7):
        assert find_causes(reference, sample_rows(count, seed, label)[0]) == []


@pytest.mark.parametrize(
    ("column", "change", "expected"),
    [
        ("noise", lambda _: np.nan, "is empty in 100% of the inputs, against 0%"),
        ("sparse", lambda _: np.nan, "is empty in 100% of the inputs, against 3"),
        ("day", lambda _: np.nan, "is empty in 100%"),
        ("city", lambda _: "", "is empty in 100%"),
        ("city", lambda cities: cities + "!", "has a value that training never saw in 100%"),
        ("size", lambda sizes: 1000 * sizes, "is far outside its training range in"),
        ("noise", lambda values: values + 1, "is higher"),
        ("noise", lambda values: values - 1, "is lower"),
        ("noise", lambda _: 0.1, "is above"),
    ],
)
def test_drift_names_the_column_and_the_cause(reference, column, change, expected):
    rows, _ = sample_rows(200, 2)
    rows[column] = change(rows[column])
    [cause] = find_causes(reference, rows)
    assert cause.startswith(f"the column {column!r} {expected}")


def test_only_rows_with_rare_anomalies_are_out_of_distribution(reference):
    rows, _ = sample_rows(1000, 2)
    rows["size"][0], rows["noise"][1], rows["city"][2:4] = 50, np.nan, ["Bern", ""]
    is_flagged = reference.inspect_inputs(rows, None).is_out_of_distribution
    assert np.flatnonzero(is_flagged).tolist() == [0, 1, 2, 3]


def test_new_values_of_a_high_cardinality_column_are_not_flagged():
    columns = (Column(name="customer", kind="text"),)
    train, held_out, new = (
        build_structured_array({columns[0]: rng.integers(3000, size=1000).astype(str)})
        for rng in map(np.random.default_rng, range(3))
    )
    reference = TableReference.from_rows(columns, train, held_out, np.zeros(1000, int))
    assert not reference.inspect_inputs(new, None).is_out_of_distribution.any()
    assert find_causes(reference, new) == []
