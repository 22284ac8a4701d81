"""The effect of a project's `class_costs` and `max_error_rate` on a model's first target."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.policy import PredictionPolicy
from trainshed.config.validation import validate_config
from trainshed.problems.abstention import fit_min_confidence, measure_automation
from trainshed.problems.evidence import PolicyEffect
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import PROBLEM_TYPES

COMPARED_ERROR_RATES = (0.005, 0.01, 0.02, 0.05, 0.1)


def override_policy(
    policy: PredictionPolicy, card: ModelCard, overrides: Mapping[str, Any] | None
) -> PredictionPolicy:
    """Replace the keys that a caller set. Raise `InputError` if one does not suit the model."""
    values = {key: value for key, value in (overrides or {}).items() if value is not None}
    policy = validate_config(PredictionPolicy, policy.model_dump() | values)
    if "class_costs" in values:
        PROBLEM_TYPES[card.problem_type].validate_class_costs(policy.class_costs, card.classes)
    if "id_column" in values and not card.columns:
        raise InputError("id_column applies only to tables. An image's id is its `input`.")
    return policy


def apply_policy(
    card: ModelCard,
    policy: PredictionPolicy,
    validation: Predictions | None,
    min_recall: Mapping[str, float],
) -> ModelCard:
    """Return `card` with the decision rule, `min_confidence` and `id_column` of `policy`.

    Costs of classes that the model lacks are ignored. Costs yield to `min_recall`. Without
    `validation`, no confidence threshold can be fitted.
    """
    card = card.model_copy(update={"id_column": policy.id_column if card.columns else None})
    if costs := get_applicable_costs(card, policy):
        rule = PROBLEM_TYPES[card.problem_type].apply_class_costs(
            card.targets[0], costs, validation, min_recall
        )
        card = card.with_first_rule(rule)
    if not (validation and (outcomes := _predict_again(card, validation))):
        return card
    predictions, confidence = outcomes
    threshold = fit_min_confidence(confidence, _find_errors(predictions), policy.max_error_rate)
    return card.model_copy(update={"min_confidence": threshold})


def get_applicable_costs(card: ModelCard, policy: PredictionPolicy) -> dict[str, float]:
    return {name: cost for name, cost in policy.class_costs.items() if name in card.classes}


def measure_policy_effect(
    card: ModelCard, policy: PredictionPolicy, test: Predictions
) -> PolicyEffect | None:
    """`card` is the result of `apply_policy`. Return None if it has no confidence threshold."""
    if card.min_confidence is None or not (outcomes := _predict_again(card, test)):
        return None
    predictions, confidence = outcomes
    automation = measure_automation(confidence, _find_errors(predictions), card.min_confidence)
    costs = get_applicable_costs(card, policy)
    return PolicyEffect(
        max_error_rate=policy.max_error_rate,
        min_confidence=card.min_confidence,
        automated_share=automation.share,
        automated_error_rate=automation.error_rate,
        class_costs=costs,
        cost_effect=f"class_costs {describe_changes(card, test, predictions, [*costs])}"
        if costs
        else None,
    )


def compare_error_rates(
    card: ModelCard,
    policy: PredictionPolicy,
    by_split: Mapping[str, Predictions],
    min_recall: Mapping[str, float],
) -> list[PolicyEffect]:
    """Return the effect of `policy`, then its effect at each of `COMPARED_ERROR_RATES`."""
    effects = []
    for rate in dict.fromkeys([policy.max_error_rate, *COMPARED_ERROR_RATES]):
        variant = policy.model_copy(update={"max_error_rate": rate})
        adjusted = apply_policy(card, variant, by_split["validation"], min_recall)
        effects.append(measure_policy_effect(adjusted, variant, by_split["test"]))
    return list(filter(None, effects))


def reapply_rule(card: ModelCard, stored: Predictions) -> Predictions:
    """Return the first target's `stored` predictions under the card's present rule."""
    outcomes = _predict_again(card, stored)
    return outcomes[0] if outcomes else stored


def describe_changes(
    card: ModelCard, before: Predictions, after: Predictions, class_names: list[str]
) -> str:
    """Return a predicate on how two decision rules differ, with the recall of `class_names`."""
    problem_type = PROBLEM_TYPES[card.problem_type]
    old, new = (
        {row.name: row for row in problem_type.compute_scores(predictions).per_class}
        for predictions in (before, after)
    )
    changed_count = np.count_nonzero(before.predicted != after.predicted)
    figures = [
        (f"recall of {name!r}", old[name].recall, new[name].recall)
        for name in class_names
        if name in old and old[name].support
    ]
    figures.append(("accuracy", 1 - _find_errors(before).mean(), 1 - _find_errors(after).mean()))
    details = (
        f"{name} {f'{first:.1%} to' if changed_count else 'stays'} {second:.1%}"
        for name, first, second in figures
    )
    return f"changes {changed_count:,} of {len(before):,} test predictions: {', '.join(details)}."


def _predict_again(card: ModelCard, stored: Predictions) -> tuple[Predictions, np.ndarray] | None:
    """Return `stored` under the card's rule, with confidences; None if the type has none."""
    problem_type = PROBLEM_TYPES[card.problem_type]
    fields = problem_type.apply_decision_rule(card.targets[0], stored.probabilities).fields
    if "confidence" not in fields:
        return None
    return replace(stored, predicted=fields["label"].astype(str)), fields["confidence"]


def _find_errors(predictions: Predictions) -> np.ndarray:
    return predictions.truth != predictions.predicted
