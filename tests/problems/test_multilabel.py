from dataclasses import replace

import numpy as np
import pytest

from tests.problems.factories import encode_cells, fit_model, format_cells, simulate_model
from trainshed.common.errors import InputError
from trainshed.problems.multilabel.problem_type import MULTILABEL

GROUPS = np.arange(600)


@pytest.mark.parametrize(
    "cell",
    ["wet|glass", "glass; wet", "glass, wet,wet", "glass wet", "['wet', 'glass']", "{glass,wet}"],
)
def test_cells_are_split_into_labels(cell):
    encoded = encode_cells("multilabel", [cell, "glass", "wet", "[]", "NA"])
    assert encoded.target.outputs == ("glass", "wet")
    assert encoded.truth.tolist() == [[1, 1], [1, 0], [0, 1], [0, 0], [-1, -1]]


def test_labels_keep_their_spaces_and_commas():
    encoded = encode_cells("multilabel", ["traffic light|Salem, OR", "light"])
    assert encoded.target.outputs == ("Salem, OR", "light", "traffic light")


def test_at_least_one_label_must_occur():
    with pytest.raises(InputError, match="No example has a label in 'y'"):
        encode_cells("multilabel", ["[]", "NA"])


def test_the_label_count_is_limited():
    assert (
        len(encode_cells("multilabel", [f"{index}|0" for index in range(1000)]).target.outputs)
        == 1000
    )
    with pytest.raises(InputError, match="has 1,001 labels"):
        encode_cells("multilabel", [f"{index}|0" for index in range(1001)])


def test_thresholds_follow_the_metric_and_min_recall():
    rng = np.random.default_rng(0)
    indicators = rng.random((3000, 3)) < [0.6, 0.2, 0.05]
    arguments = (
        "multilabel",
        format_cells(indicators),
        1.5 * indicators + rng.normal(size=(3000, 3)),
    )
    per_label, half = fit_model(*arguments), fit_model(*arguments, "exact_match")
    constrained = fit_model(*arguments, min_recall={"c": 0.9})
    scores = [
        MULTILABEL.compute_scores(model.predictions) for model in (per_label, half, constrained)
    ]

    assert per_label.rule.thresholds[0] > per_label.rule.thresholds[2]
    assert half.rule.thresholds == (0.5, 0.5, 0.5)
    assert scores[0].get_value("mean_f1") > scores[1].get_value("mean_f1")
    assert scores[0].per_class[2].recall < 0.9 <= scores[2].per_class[2].recall


def test_one_collapsed_label_vetoes_a_better_model():
    champion, challenger = (simulate_model("multilabel", s, GROUPS).predictions for s in (3, 6))
    challenger = replace(challenger, predicted=np.strings.rstrip(challenger.predicted, "|c"))
    vetoes = MULTILABEL.find_vetoes(
        *map(MULTILABEL.encode_predictions, (challenger, champion)), GROUPS
    )
    assert [veto.name for veto in vetoes] == ["c"]


def test_models_with_different_labels_are_compared_by_name():
    challenger = simulate_model("multilabel", 3, GROUPS).predictions
    champion = replace(
        challenger,
        classes=("b", "c"),
        predicted=np.strings.lstrip(challenger.predicted, "a|"),
        probabilities=challenger.probabilities[:, 1:],
    )
    result = MULTILABEL.compute_loss_gains(
        *map(MULTILABEL.encode_predictions, (challenger, champion))
    )
    assert result.new_classes == ["a"]
    assert (result.is_new_class == np.strings.startswith(challenger.truth, "a")).all()
    assert (result.gains[result.is_new_class] > 5).all()
    assert not result.null_variances.any()


def test_a_more_frequent_label_is_drift():
    rule, predictions = simulate_model("multilabel", 3, GROUPS)
    observed = MULTILABEL.build_drift_profile(
        rule, np.maximum(predictions.probabilities, [0, 0, 1])
    )
    result = MULTILABEL.detect_drift(MULTILABEL.build_drift_reference(rule, predictions), observed)
    assert result.raised
    assert "'c' is predicted for 100%" in result.reason
