import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from benchmarks.gate import make_calibrated_logits, make_predictions, run_gate
from trainshed.evaluation.approval import get_approval_reasons
from trainshed.evaluation.settings import GateSettings
from trainshed.evaluation.verdict import Verdict
from trainshed.problems.metric_registry import METRICS

CLASSIFICATION_METRICS = [item.name for item in METRICS if item.problem_type == "classification"]

LABELS = np.arange(600) % 3
NOISE = np.random.default_rng(0).normal(size=(600, 3))
GOOD_LOGITS = make_calibrated_logits(LABELS, NOISE, 3)
GOOD = make_predictions(LABELS, GOOD_LOGITS)
POOR = make_predictions(LABELS, make_calibrated_logits(LABELS, NOISE, 2))
RANDOM = make_predictions(LABELS, NOISE)


def make_binary_predictions(labels, confidence):
    """Return binary predictions with probability `confidence` on each true class."""
    confidence = np.broadcast_to(confidence, labels.shape)[:, None]
    return make_predictions(labels, np.log(np.where(np.eye(2)[labels], confidence, 1 - confidence)))


@pytest.mark.parametrize("metric", CLASSIFICATION_METRICS)
def test_gate_promotes_only_better_models(metric):
    pairs = [(GOOD, None), (GOOD, POOR), (GOOD, GOOD), (POOR, GOOD), (RANDOM, None)]
    verdicts = [run_gate(*pair, metric=metric) for pair in pairs]
    assert [v.decision for v in verdicts] == ["promoted", "promoted", "kept", "kept", "kept"]
    assert all("95% interval" in verdict.reason for verdict in verdicts)


def test_reason_is_one_sentence_with_interval():
    labels = np.arange(100) % 2
    verdict = run_gate(
        make_binary_predictions(labels, np.repeat([0.9, 0.1], [90, 10])),
        make_binary_predictions(labels, 0.9),
    )
    # The standard error is √(0.1 × 0.9 / 99) = 3.015 points, and t is 1.984.
    assert verdict.reason == (
        "The challenger scores worse on 100 test examples: accuracy is 90.0% against the "
        "champion's 100.0% (-10.0 points, 95% interval -16.0 to -4.0)."
    )


def test_reason_does_not_round_small_difference_to_zero():
    labels = np.arange(10_000) % 2
    verdict = run_gate(
        make_binary_predictions(labels, np.repeat([0.9, 0.1], [9999, 1])),
        make_binary_predictions(labels, 0.9),
    )
    assert "(-0.01 points, 95% interval -0.03 to 0.01)" in verdict.reason


def test_log_loss_gain_promotes_at_equal_high_accuracy():
    labels = np.arange(1000) % 2
    challenger, champion = (
        np.repeat(p, [5, 60, 935]) for p in ([0.3, 0.99, 0.999], [0.2, 0.8, 0.995])
    )
    verdict = run_gate(
        make_binary_predictions(labels, challenger), make_binary_predictions(labels, champion)
    )
    assert verdict.evidence.comparison.difference.value == 0
    assert verdict.decision == "promoted"


def test_higher_confidence_alone_needs_large_test_set():
    # The losses are equal at an error rate of 1/256, and 200 examples often contain no error.
    for size, decision in ((200, "kept"), (2000, "promoted")):
        labels = np.arange(size) % 2
        assert (
            run_gate(
                make_binary_predictions(labels, 0.999), make_binary_predictions(labels, 0.99)
            ).decision
            == decision
        )


def test_gain_on_newer_examples_promotes():
    labels, newer = np.arange(2000) % 2, np.arange(2000) >= 1960
    challenger = make_binary_predictions(
        labels, np.where(newer, 0.95, np.tile([0.99, 0.99, 0.6, 0.6], 500))
    )
    champion = make_binary_predictions(
        labels, np.where(newer, 0.55, np.tile([0.6, 0.6, 0.99, 0.99], 500))
    )
    assert run_gate(challenger, champion).decision == "kept"
    verdict = run_gate(challenger, champion, newer=newer)
    assert verdict.decision == "promoted"
    assert "on 40 test examples newer than the champion" in verdict.reason


def test_log_loss_gain_does_not_override_lower_metric():
    labels = np.arange(600) % 2
    verdict = run_gate(
        make_binary_predictions(labels, np.repeat([0.4, 0.99], [1, 599])),
        make_binary_predictions(labels, 0.7),
    )
    assert verdict.evidence.comparison.gain.low > 0
    assert verdict.decision == "kept"


def test_class_recall_drop_vetoes_promotion():
    labels = np.repeat([0, 1], [900, 100])
    challenger = make_binary_predictions(labels, np.repeat([0.99, 0.3], [980, 20]))
    champion = make_binary_predictions(labels, np.repeat([0.3, 0.9], [100, 900]))
    verdict = run_gate(challenger, champion)
    assert verdict.decision == "kept"
    assert re.search(r"'class1': its recall is 80.0% \(95% .*champion's 100.0%", verdict.reason)


def test_classes_are_matched_by_name():
    backwards = make_predictions(2 - LABELS, GOOD_LOGITS[:, ::-1], ["class2", "class1", "class0"])
    comparison = run_gate(GOOD, backwards).evidence.comparison
    assert (comparison.gain.low, comparison.gain.high) == pytest.approx((0, 0), abs=1e-6)


@pytest.mark.parametrize("examples", [1, 2, 50])
def test_a_new_class_counts_against_the_champion_however_small(examples):
    rows = np.r_[np.flatnonzero(LABELS < 2), np.flatnonzero(LABELS == 2)[:examples]]
    logits = make_calibrated_logits(LABELS, NOISE, 5)
    champion = make_predictions(LABELS, logits[:, :2], GOOD.classes)
    verdict = run_gate(
        make_predictions(LABELS, logits).select_rows(rows), champion.select_rows(rows)
    )
    assert verdict.decision == "promoted"
    assert "adds class 'class2'" in verdict.reason


def test_grouped_duplicates_add_no_evidence():
    groups = np.arange(15).repeat(40)
    assert run_gate(GOOD.select_rows(groups), POOR.select_rows(groups)).decision == "promoted"
    assert (
        run_gate(GOOD.select_rows(groups), POOR.select_rows(groups), groups=groups).decision
        == "kept"
    )


def test_majority_class_predictor_fails_random_baseline():
    labels = np.repeat([0, 1], [990, 10])
    verdict = run_gate(make_predictions(labels, np.tile([5, 0], (1000, 1))), None)
    assert verdict.decision == "kept"
    assert "does not beat the random baseline" in verdict.reason


@pytest.mark.parametrize(
    ("labels", "decision", "expected_text"),
    [
        ([], "kept", "no test example"),
        ([0] * 50, "kept", "all of one class"),
        ([0, 1] * 3, "kept", "6 test examples are too few"),
        ([0, 1] * 4, "promoted", "beats the random baseline"),
    ],
)
def test_perfect_model_on_small_test_set(labels, decision, expected_text):
    verdict = run_gate(make_binary_predictions(np.array(labels, int), 0.99), None)
    assert verdict.decision == decision
    assert expected_text in verdict.reason


@pytest.mark.parametrize(
    ("constraints", "expected_text"),
    [
        ({"floors": {"accuracy": 0.999}}, "misses the project's floor of 99.9%"),
        ({"floors": {"log_loss": 0.01}}, "misses the project's floor of 0.0100"),
        ({"min_recall": {"class1": 0.999}}, "class 'class1' misses the 99.9%"),
        ({"min_recall": {"absent": 0.5}}, "has no test example"),
    ],
)
def test_floor_violation_blocks_better_model(constraints, expected_text):
    verdict = run_gate(GOOD, POOR, settings=GateSettings(**constraints))
    assert verdict.decision == "kept"
    assert expected_text in verdict.reason


def test_satisfied_floors_leave_verdict_unchanged():
    met = GateSettings(floors={"accuracy": 0.9, "log_loss": 0.5}, min_recall={"class1": 0.9})
    assert run_gate(GOOD, POOR, settings=met) == run_gate(GOOD, POOR)


def test_settings_reject_floor_given_as_percentage():
    with pytest.raises(ValidationError, match=re.escape("90% is 0.9")):
        GateSettings(floors={"accuracy": 90})


def test_challenger_is_pending_when_only_champion_misses_min_recall():
    high_recall = make_predictions(LABELS, GOOD_LOGITS, weights=[1, 1000, 1])
    verdict = run_gate(high_recall, GOOD, settings=GateSettings(min_recall={"class1": 0.995}))
    assert verdict.decision == "pending"
    assert "the champion's recall of" in verdict.reason


@pytest.mark.parametrize(
    ("approval", "conditions", "expected_text", "without_gain"),
    [
        (
            False,
            {"removed_classes": ["emu"], "class_changes": {"emu": (9, 0, 9)}},
            "has class 'emu';",
            "pending",
        ),
        (False, {"source_changed": True}, "another source", "pending"),
        (
            False,
            {"class_changes": {"cat": (100, 6, 5)}},
            "6 changed label and 5 were removed",
            "pending",
        ),
        (False, {"rolled_back": True}, "rolled back", "kept"),
        (True, {}, "approval: true", "kept"),
    ],
)
def test_approval_reasons_make_verdict_pending(approval, conditions, expected_text, without_gain):
    reasons = get_approval_reasons(GateSettings(approval=approval), **conditions)
    verdict = run_gate(GOOD, POOR, approval_reasons=reasons)
    assert verdict.decision == "pending"
    assert expected_text in verdict.reason
    assert run_gate(GOOD, GOOD, approval_reasons=reasons).decision == without_gain
    assert run_gate(RANDOM, GOOD, approval_reasons=reasons).decision == "kept"


def test_ten_percent_class_change_needs_no_approval():
    assert (
        get_approval_reasons(GateSettings(), class_changes={"cat": (100, 5, 5), "dog": (0, 0, 0)})
        == []
    )


def test_approval_reason_truncates_class_list():
    [reason] = get_approval_reasons(
        GateSettings(), removed_classes=[str(number) for number in range(200)]
    )
    assert reason.message == "the data no longer has classes '0', '1', '2' and 197 more"


def test_gate_rejects_misaligned_predictions():
    with pytest.raises(ValueError, match="in order"):
        run_gate(GOOD, POOR.select_rows(np.arange(600)[::-1]))


# Hypothesis warns falsely about its own PRNG after the Keras import calls gc.freeze().
@pytest.mark.filterwarnings("error", "ignore:It looks like `register_random`")
@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    seed=st.integers(0, 1000),
    size=st.integers(1, 80),
    known_class_count=st.integers(2, 4),
    separations=st.tuples(*[st.sampled_from([0, 1, 3, 40])] * 2),
    group_count=st.sampled_from([1, 3, 1000]),
    metric=st.sampled_from(CLASSIFICATION_METRICS),
)
def test_verdict_is_consistent_for_arbitrary_models(
    seed, size, known_class_count, separations, group_count, metric
):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=size)
    challenger, champion = (
        make_calibrated_logits(labels, rng.normal(size=(size, 4)), separation)
        for separation in separations
    )
    a, b = (
        make_predictions(labels, challenger, "abcd"),
        make_predictions(labels, champion[:, :known_class_count], "abcd"),
    )
    shared = {"groups": rng.integers(group_count, size=size), "newer": rng.random(size) < 0.3}

    verdicts = [run_gate(*pair, **shared, metric=metric) for pair in ((a, b), (b, a))]

    for verdict in verdicts:
        assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict
        score = verdict.evidence.challenger
        assert score.low <= score.value <= score.high
    assert {verdict.decision for verdict in verdicts} != {"promoted"}


def test_champion_that_always_predicts_one_class_has_no_veto():
    constant = make_predictions(LABELS, np.tile([0.1, 0, 0], (len(LABELS), 1)))
    assert run_gate(POOR, constant).decision == "promoted"
