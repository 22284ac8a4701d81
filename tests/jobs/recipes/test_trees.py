import math
from dataclasses import replace

import numpy as np
import pytest
import scipy

from tests.jobs.helpers import create_phase, create_settings, create_snapshot, run_training
from tests.modalities.tabular.factories import make_bird_rows, write_table_file
from trainshed.recipes.candidate import Candidate
from trainshed.recipes.catalog.trees import DEEP, MEDIUM
from trainshed_jobs.problems.classification.objective import ClassificationObjective
from trainshed_jobs.problems.objective import create_objective
from trainshed_jobs.recipes.encoded_table import EncodedTable
from trainshed_jobs.recipes.mlp import fit_network_component
from trainshed_jobs.recipes.trees import recipe
from trainshed_jobs.recipes.trees.blending import fit_blend_weights
from trainshed_jobs.recipes.trees.boosting import LabelledRows, fit_boosted_trees
from trainshed_jobs.recipes.trees.features import TreeFeatures
from trainshed_jobs.recipes.trees.forest import build_forest
from trainshed_jobs.runtime.backend import ops
from trainshed_jobs.runtime.inference import Predictor
from trainshed_jobs.training.cross_validation import assign_folds
from trainshed_jobs.training.trainer import Trainer


def fit_trees(features, labels, class_count, time_limit=math.inf):
    objective = ClassificationObjective(labels[:, None], [slice(0, class_count)], (1,))
    return fit_boosted_trees(
        objective.create_boosting_target(0, labels),
        LabelledRows(features, labels),
        LabelledRows(features, np.where(np.arange(len(labels)), labels, class_count - 1)),
        MEDIUM,
        create_phase(learning_rate=0.3),
        seed=0,
        time_limit=time_limit,
        on_round=lambda: None,
    )


@pytest.mark.parametrize("present_count", [2, 5, 41])
def test_keras_forest_matches_catboost_with_missing_values_and_absent_classes(present_count):
    rng = np.random.default_rng(0)
    labels = np.arange(600) % present_count * 2
    features = np.float32([labels, rng.integers(5, size=600) * 2, rng.random(600)]).T.copy()
    features[labels == 2, 0] = np.nan
    model = fit_trees(features, labels, 2 * present_count)

    # The odd numbers equal thresholds.
    rows = np.float32([*features, *rng.choice([1, 3, np.nan, np.inf, -np.inf, 3e38], (99, 3))])
    actual = ops.convert_to_numpy(build_forest(ops.convert_to_tensor(rows), model.trees))
    np.testing.assert_allclose(actual, model.predict_logits(rows), atol=1e-4)
    assert np.mean(actual[:600].argmax(axis=1) == labels) > 0.9


@pytest.mark.parametrize(
    ("values", "labels"),
    [([1, 1, 1, 1], [0, 0, 0, 1]), ([np.nan] * 4, [0, 0, 0, 1]), ([1, 2, 3, 4], [0, 0, 0, 0])],
)
def test_constant_features_or_labels_give_the_class_frequencies(values, labels):
    features = np.float32(values)[:, None]
    trees = fit_trees(features, np.array(labels), 2).trees
    logits = ops.convert_to_numpy(build_forest(ops.convert_to_tensor(features), trees))
    np.testing.assert_allclose(
        np.exp(logits), [(np.bincount(labels, minlength=2) + 0.5) / 5] * 4, 1e-5
    )


def test_time_limit_stops_boosting():
    features = np.arange(20, dtype=np.float32)[:, None]
    assert len(fit_trees(features, np.arange(20) // 10, 2, time_limit=0).losses) == 1


def test_folds_are_stratified_and_keep_groups_whole():
    groups = np.arange(100).repeat(2)
    folds = assign_folds((groups < 10).astype(int), groups, 5, seed=0)
    np.testing.assert_array_equal(folds[::2], folds[1::2])
    assert np.bincount(folds[groups < 10]).tolist() == [4] * 5
    assert assign_folds(np.zeros(200, int), groups // 10, 5, seed=0) is None


def test_blend_prefers_information_to_noise_whatever_the_confidence():
    first, second, noise = np.random.default_rng(0).standard_normal((3, 5000))
    weights = fit_blend_weights(
        np.stack([5 * first, 2 * second, noise])[:, :, None],
        lambda values: np.mean((values[:, 0] - first - second) ** 2) + 1,
    )
    np.testing.assert_allclose(weights, [0.2, 0.5, 0], atol=0.03)


@pytest.fixture(scope="module")
def birds(store, tmp_path_factory):
    """`size` is missing in some rows, and `site` has too many categories for indicators."""
    rows = make_bird_rows(900)
    for index, row in enumerate(rows):
        row["site"] = f"site {index % 40}"
        row["size"] = "abc"[index % 40 * 7 % 3] if index % 7 else ""
    file = write_table_file(tmp_path_factory.mktemp("trees") / "birds.csv", rows)
    return create_snapshot(store, "trees", file, targets=[{"column": "kind"}, {"column": "size"}])


def test_target_statistics_do_not_leak_a_rows_own_label(birds):
    table = EncodedTable.from_snapshot(birds, create_settings(birds, "trees"))
    encoded, rng = table.splits["train"], np.random.default_rng(0)

    def compute_statistic(first_target):
        targets = np.zeros((len(encoded), 1), np.float32)
        targets[:2, 0] = first_target, -first_target
        groups = np.maximum(np.arange(len(encoded)), 1)
        return TreeFeatures.fit(table.columns, encoded, targets, groups, rng).train[0, -1]

    assert compute_statistic(100) == 0


def test_cross_validated_ensemble_learns_each_target_from_out_of_fold_logits(
    birds, store, tmp_path, monkeypatch
):
    components, blend_components = [], recipe.blend_components
    monkeypatch.setattr(
        recipe,
        "blend_components",
        lambda *arguments: components.extend(arguments[0]) or blend_components(*arguments),
    )
    settings = create_settings(birds, "ensemble")
    settings = settings.model_copy(update={"fold_count": 2, "epoch_factors": (2, 1)})
    result, epochs = run_training(store, birds, settings, tmp_path)

    assert [epoch["epoch"] for epoch in epochs] == list(range(1, len(epochs) + 1))
    assert [each.name for each in components] == ["trees-depth6", "networks-x2", "networks"]
    for component in components:
        # Losses on rows that were trained on would be far below those on validation.
        train_loss, validation_loss = (
            -scipy.special.log_softmax(component.logits[split][:, :2], axis=1)[
                range(len(birds.get_examples(split))), birds.get_examples(split).labels
            ].mean()
            for split in ("train", "validation")
        )
        assert train_loss > 0.7 * validation_loss
    actual = Predictor(result.model_file).predict_probabilities(birds.get_rows("test"))
    np.testing.assert_allclose(actual, result.probabilities["test"], atol=1e-4)
    kinds, sizes = birds.get_examples("test").target_labels.T
    assert np.mean(actual[:, :2].argmax(axis=1) == kinds) > 0.97
    assert np.mean(actual[sizes >= 0, 2:].argmax(axis=1) == sizes[sizes >= 0]) > 0.97


def test_out_of_fold_values_of_a_regression_are_not_trained_on(store, tmp_path):
    """The target is noise, so only a network that has seen a row can predict it."""
    values = np.random.default_rng(0).standard_normal((300, 9)).round(4)
    rows = [dict(zip("abcdefghy", row, strict=True)) for row in values]
    file = write_table_file(tmp_path / "noise.csv", rows)
    snapshot = create_snapshot(store, "noise", file, label="y", problem_type="regression")
    settings = create_settings(snapshot, "ensemble", effort="standard", metric="rmse")
    table, objective = (
        EncodedTable.from_snapshot(snapshot, settings),
        create_objective(snapshot, settings),
    )
    # Selecting on the training rows keeps the last, most overfitted epoch.
    splits = table.splits | {"validation": table.splits["train"]}
    trainer = Trainer(store, "noise", lambda _: None, 0, objective, objective.truths[0])

    logits = fit_network_component(
        replace(table, splits=splits), snapshot, settings, trainer, 4
    ).logits

    def compute_correlation(split):
        return np.corrcoef(logits[split][:, 0], objective.truths[0][:, 0])[0, 1]

    assert compute_correlation("validation") > 0.7 and compute_correlation("train") < 0.2


def test_small_tables_get_shallow_trees_with_few_thresholds():
    assert DEEP.limit_to_rows(100_000) == DEEP
    assert (DEEP.limit_to_rows(600).depth, MEDIUM.limit_to_rows(600).border_count) == (6, 56)


def test_trees_reject_the_keys_of_networks():
    with pytest.raises(ValueError, match="`optimizer` does not apply to trees"):
        Candidate(recipe="trees", optimizer="adam")
