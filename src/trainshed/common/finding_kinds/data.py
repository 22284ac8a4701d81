"""Kinds of findings about the training data."""

from trainshed.common.finding import FindingKind

SKIPPED_INPUTS = FindingKind("skipped_inputs", "Correct or remove them.")
IGNORED_FILES = FindingKind("ignored_files", "If they hold data, convert them.")
UNGROUPED_EXAMPLES = FindingKind("ungrouped_examples", "Check that `group` covers every example.")
RELATED_ACROSS_SPLITS = FindingKind(
    "related_across_splits", "Keep related images in one split; `group` declares them."
)
RELATED_INFLATE_SCORE = FindingKind(
    "related_inflate_score",
    "Add unrelated images, or declare related ones with `group` and have the splits reassigned: "
    "remove any given splits and use a new project name.",
    blocks_promotion=True,
)

UNTRAINED_CLASS = FindingKind("untrained_class", "Add training examples, or remove the class.")
UNMEASURED_CLASS = FindingKind("unmeasured_class", "Add examples, or merge it with `regroup`.")
SIMILAR_CLASS_NAME = FindingKind(
    "similar_class_name", "If they are one class, correct the labels or merge them with `regroup`."
)
EMPTY_LABEL_SETS = FindingKind(
    "empty_label_sets", "If they are unlabelled instead, write NA in them or remove them."
)
STRAY_LABEL = FindingKind("stray_label", "If it is a class, list it in `regroup`.")
TINY_CLASS = FindingKind(
    "tiny_class", "If its recall matters, name it in `min_recall`; otherwise correct the labels."
)
UNLISTED_CLASS = FindingKind("unlisted_class", "List it in `regroup`.")
MISSING_VALUE_CLASS = FindingKind(
    "missing_value_class", "If it marks a missing label, clear those cells."
)

COLOUR_DISCARDED = FindingKind("colour_discarded", "`colour: true` keeps colour.")
LEAKING_METADATA = FindingKind(
    "leaking_metadata",
    "Collect every class in the same way, or list the finding in `accept` if new images will "
    "differ likewise.",
    blocks_promotion=True,
)

EMPTY_COLUMN = FindingKind("empty_column", "Fill it, or add it to `ignore`.")
MIXED_TYPE_COLUMN = FindingKind(
    "mixed_type_column", "Correct or clear the text cells, or add the column to `text_columns`."
)
IDENTIFIER_COLUMN = FindingKind(
    "identifier_column", "Confirm it with `id_column`, or make it an input with `keep`."
)
ENTITY_COLUMN = FindingKind(
    "entity_column", "Confirm it with `group`, or make it an ordinary input with `keep`."
)
HIGH_CARDINALITY_COLUMN = FindingKind(
    "high_cardinality_column", "If it identifies the subject of a row, set it as `group`."
)
LEAKING_COLUMN = FindingKind(
    "leaking_column",
    "If it is unavailable at prediction time, add it to `ignore`; otherwise list the finding in "
    "`accept`.",
    blocks_promotion=True,
)
