import numpy as np

from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.values import build_structured_array
from trainshed_jobs.modalities.tabular.calendar_features import (
    compute_calendar_feature,
    select_calendar_features,
)
from trainshed_jobs.runtime.backend import keras

DATE = Column(name="date", kind="time")


def test_calendar_features_survive_saving(tmp_path):
    days = keras.Input(())
    names = ("time_of_day", "weekday", "day_of_month", "day_of_year")
    features = keras.ops.stack([compute_calendar_feature(days, name) for name in names], axis=1)
    keras.Model(days, features).save(tmp_path / "model.keras")
    dates = np.array(["2024-12-31", "1955-03-01"], "datetime64[D]").astype(np.float32)
    inputs = np.float32([dates[0] + 0.75, dates[1], np.nan])
    actual = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(inputs)
    np.testing.assert_array_equal(actual, [[0.75, 1, 30, 365], [0, 1, 0, 59], [np.nan] * 4])


def test_only_features_that_can_generalise_are_selected():
    def select_features(training_days, validation_days):
        days = {"train": training_days, "validation": validation_days}
        rows = {split: build_structured_array({DATE: values}) for split, values in days.items()}
        return select_calendar_features([DATE], rows)["date"]

    assert select_features(np.arange(100), np.arange(100, 120)) == ["time_of_day", "weekday"]
    assert select_features(np.arange(1_000), np.arange(0, 1_000, 7))[-2:] == ["day_of_year", "date"]
