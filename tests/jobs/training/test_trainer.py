"""The training loop, on a network small enough to interrupt many times."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from trainshed.common.errors import InputError
from trainshed.recipes.phase import Phase
from trainshed.storage import open_store
from trainshed_jobs.problems.classification.objective import ClassificationObjective
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.training import batches, checkpoints, trainer

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(128, 20)).astype(np.float32)
LABELS = (X[:, 0] + RANDOM.normal(size=128) > 0).astype(int)
INITIAL_PROGRESS = checkpoints.Progress(planned_epochs=1)


class EvictionError(Exception):
    pass


@pytest.fixture(autouse=True)
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints, "TIME_SHARE", np.inf)


def fit_network(store, prefix, evict_after=None, x=X, **changes):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((20,))
    hidden = keras.layers.BatchNormalization()(keras.layers.Dense(16)(inputs))
    hidden = keras.layers.Dropout(0.1)(hidden)
    network = keras.Model(inputs, keras.layers.Dense(2, name="logits")(hidden))
    options = {
        "epochs": 12,
        "batch_size": 16,
        "optimizer": "adamw",
        "learning_rate": 0.05,
    } | changes
    phase = Phase(name="train", weight_decay=0.1, label_smoothing=0, **options)
    epochs = []

    def on_epoch(record):
        epochs.append(record)
        if record["epoch"] == evict_after:
            raise EvictionError

    objective = ClassificationObjective(LABELS[:64, None], [slice(0, 2)], (1,))
    model_trainer = trainer.Trainer(store, prefix, on_epoch, 0, objective, LABELS[64:])
    model_trainer.fit(network, phase, x[:64], x[64:])
    return network, epochs


def summarise_fit(network, epochs):
    """Return the weights and the epoch records without their durations."""
    return [w.tolist() for w in network.get_weights()], [e | {"seconds": 0} for e in epochs]


def test_resumed_fit_keeps_best_epoch_and_early_stopping_state(store_location):
    store = open_store(store_location)
    network, epochs = fit_network(store, "uninterrupted", early_stopping=3, epochs=40)
    assert 4 <= len(epochs) < 40
    loss = keras.losses.SparseCategoricalCrossentropy(True)(LABELS[64:], network(X[64:]))
    assert float(loss) == pytest.approx(epochs[-4]["val_loss"], rel=1e-4)

    with pytest.raises(EvictionError):
        fit_network(store, "evicted", evict_after=len(epochs) - 1, early_stopping=3, epochs=40)
    resumed = fit_network(store, "evicted", early_stopping=3, epochs=40)

    assert summarise_fit(*resumed) == summarise_fit(network, epochs)
    assert len(list(store.list("evicted"))) == checkpoints.RETAINED_COUNT


def test_corrupt_checkpoint_falls_back_to_previous(tmp_path, capsys):
    store = open_store(str(tmp_path))
    with pytest.raises(EvictionError):
        fit_network(store, "evicted", evict_after=5, optimizer="muon")
    newest = list(store.list("evicted"))[-1].key
    store.write(newest, store.read(newest)[:1000])

    resumed = fit_network(store, "evicted", optimizer="muon")

    assert "Resuming after epoch 4" in capsys.readouterr().err
    assert summarise_fit(*resumed) == summarise_fit(
        *fit_network(store, "uninterrupted", optimizer="muon")
    )


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (trainer, "SECONDS_PER_CALL", 0),
        (batches, "CHUNK_BYTES", 1),
        (batches, "MAX_DEVICE_BYTES", 2**20),
    ],
)
def test_batch_delivery_does_not_change_the_model(module, name, value, tmp_path, monkeypatch):
    store = open_store(str(tmp_path))
    expected = summarise_fit(*fit_network(store, "default", epochs=3, batch_size=12))
    monkeypatch.setattr(module, name, value)
    assert summarise_fit(*fit_network(store, "changed", epochs=3, batch_size=12)) == expected


def test_a_fit_with_weight_averaging_resumes_exactly(tmp_path):
    store = open_store(str(tmp_path))
    options = {"epochs": 6, "weight_averaging": True, "layer_decay": 0.1}
    network, epochs = fit_network(store, "uninterrupted", **options)
    with pytest.raises(EvictionError):
        fit_network(store, "evicted", evict_after=3, **options)

    assert summarise_fit(*fit_network(store, "evicted", **options)) == summarise_fit(
        network, epochs
    )
    _, unaveraged = fit_network(store, "unaveraged", **options | {"weight_averaging": False})
    assert [each["loss"] for each in epochs] == [each["loss"] for each in unaveraged]
    assert epochs[-1]["val_loss"] != unaveraged[-1]["val_loss"]


def test_the_first_checkpoint_of_a_large_model_is_deferred(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TIME_SHARE", 0.04)
    store = open_store(str(tmp_path))
    assert checkpoints.Checkpoints(store, "small", value_count=10**7).is_due()
    assert not checkpoints.Checkpoints(store, "large", value_count=10**9).is_due()


def test_weights_match_keras_fit(tmp_path):
    def build_network():
        keras.utils.set_random_seed(0)
        last = keras.layers.Dense(2, kernel_regularizer=keras.regularizers.L2(0.1))
        return keras.Sequential([keras.Input((20,)), keras.layers.Dense(8, "relu"), last])

    phase = Phase(
        name="train",
        epochs=5,
        batch_size=64,  # one full batch, so that the order has no effect
        optimizer="adam",
        optimizer_options={"beta_2": 0.99},
        learning_rate=0.01,
        rate_schedule={"name": "exponential", "after": 2, "factor": 0.5},
        weight_decay=0,
        label_smoothing=0.1,
        balance=False,
    )
    objective = ClassificationObjective(LABELS[:64, None], [slice(0, 2)], (1,))
    network, reference = build_network(), build_network()
    model_trainer = trainer.Trainer(
        open_store(str(tmp_path)), "c", print, 0, objective, LABELS[:64]
    )
    model_trainer.fit(network, phase, X[:64], X[:64])

    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    reference.compile(keras.optimizers.Adam(0.01, beta_2=0.99), loss)
    halving = keras.callbacks.LearningRateScheduler(lambda n, rate: rate / (2 if n >= 2 else 1))
    reference.fit(X[:64], np.eye(2)[LABELS[:64]], 64, 5, verbose=0, callbacks=[halving])
    for actual, expected in zip(network.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_checkpoint_with_flipped_bit_is_rejected(tmp_path):
    store = open_store(str(tmp_path))
    manager = checkpoints.Checkpoints(store, "c")
    manager.save(checkpoints.State(INITIAL_PROGRESS, [np.arange(3.0)], [np.ones(2)]))
    (entry,) = store.list("c")
    content, file = store.read(entry.key), tmp_path / entry.key

    for offset in range(0, len(content), 3):
        file.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        assert manager.load_latest() is None


def test_slow_checkpoints_are_spaced_out(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "TIME_SHARE", 0.04)
    timestamps = iter([100, 102, 149, 151])
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: next(timestamps)))
    manager = checkpoints.Checkpoints(open_store(str(tmp_path)), "c")

    manager.save(checkpoints.State(INITIAL_PROGRESS))

    assert [manager.is_due(), manager.is_due()] == [False, True]


def test_a_time_limit_shortens_the_whole_schedule(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=itertools.count().__next__))

    _, epochs = fit_network(
        open_store(str(tmp_path)), "c", epochs=1000, time_limit=70, optimizer="sgd"
    )

    assert sum(epoch["seconds"] for epoch in epochs) == pytest.approx(70, abs=5)
    assert max(epoch["learning_rate"] for epoch in epochs) > 0.04
    assert epochs[-1]["learning_rate"] < 0.005
    assert epochs[-1]["val_accuracy"] is not None


@pytest.mark.parametrize(("gap", "length"), [(0, 12), (20, 4)])
def test_epochs_if_easy_applies_only_at_high_recall(gap, length, tmp_path):
    x = X + gap * (LABELS[:, None] - 0.5).astype(np.float32)

    _, epochs = fit_network(open_store(str(tmp_path)), "c", x=x, epochs_if_easy=4, batch_size=8)

    assert len(epochs) == length
    assert epochs[-1]["learning_rate"] < 0.01


def test_non_finite_loss_error_names_learning_rate(tmp_path):
    with pytest.raises(InputError, match=r"not finite in epoch 1\. Set a `learning_rate` lower"):
        fit_network(open_store(str(tmp_path)), "c", optimizer="rmsprop", learning_rate=1e30)
