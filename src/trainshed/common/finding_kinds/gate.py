"""Kinds of the gate's reasons for approval."""

from functools import partial

from trainshed.common.finding import FindingKind

_create_kind = partial(
    FindingKind,
    remedy="Review the version, then approve it with `trainshed promote`.",
    blocks_promotion=True,
)

SOURCE_CHANGED = _create_kind("source_changed")
CLASSES_REMOVED = _create_kind("classes_removed")
EXAMPLES_CHANGED = _create_kind("examples_changed")
COLUMNS_CHANGED = _create_kind("columns_changed")
TARGETS_CHANGED = _create_kind("targets_changed")

# Accepting these would promote without a comparison, or override a user's explicit decision.
CHAMPION_NOT_SCORED = _create_kind("champion_not_scored", is_acceptable=False)
CHAMPION_BELOW_MIN_RECALL = _create_kind("champion_below_min_recall", is_acceptable=False)
ROLLED_BACK = _create_kind("rolled_back", is_acceptable=False)
APPROVAL_REQUIRED = _create_kind("approval_required", is_acceptable=False)

LOW_COVERAGE = FindingKind(
    "low_coverage",
    "The test examples differ from the validation ones, as after a trend. Retrain more often, or "
    "raise `coverage`.",
)
INEFFECTIVE_MIN_RECALL = FindingKind(
    "ineffective_min_recall",
    "Validation already meets it, or its demands conflict. Change it, or use `class_costs`.",
)
