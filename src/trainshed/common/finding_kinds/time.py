"""Kinds of findings about dates and chronological splits."""

from trainshed.common.finding import FindingKind

CHRONOLOGICAL_SPLIT = FindingKind(
    "chronological_split",
    "Confirm it with `time_column`. If new examples will not have later values, set "
    "`time_column: none`.",
)
DATE_ATTRIBUTE = FindingKind(
    "date_attribute",
    "If new examples will have later values, set it as `time_column`; otherwise set "
    "`time_column: none`.",
)
WITHHELD_EXAMPLES = FindingKind(
    "withheld_examples",
    "They return as newer examples arrive. Another project name uses all of them now.",
)
LATE_CLASS = FindingKind("late_class", "Retrain when the class has more examples.")
SINGLE_CLASS_TEST_PERIOD = FindingKind(
    "single_class_test_period",
    "Add recent examples of the other classes, or set `time_column: none`.",
    blocks_promotion=True,
)
OVERLAPPING_PERIODS = FindingKind(
    "overlapping_periods",
    "Give the splits in a `split` column, or set `time_column: none` if the model is for other "
    "groups in the same period.",
    blocks_promotion=True,
)
