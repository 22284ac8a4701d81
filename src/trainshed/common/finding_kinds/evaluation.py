"""Kinds of findings about scores on labelled data outside the snapshot."""

from trainshed.common.finding import FindingKind

SEEN_EXAMPLES = FindingKind("seen_examples", "To score more examples, label new ones.")
OVERLAP_UNKNOWN = FindingKind("overlap_unknown", "Make sure that the source has no training rows.")
SHARED_GROUPS = FindingKind("shared_groups", "Remove them to measure the score on new groups.")
UNKNOWN_LABEL = FindingKind("unknown_label", "Correct its spelling, or train on examples of it.")
SCORE_BELOW_REPORTED = FindingKind(
    "score_below_reported", "Add examples like these to the training data, and retrain."
)
PRODUCTION_SCORE_FELL = FindingKind(
    "production_score_fell", "Add the labelled inputs to the training data, and retrain."
)
UNMATCHED_LABELS = FindingKind(
    "unmatched_labels", "To score inputs that were never predicted, use `trainshed evaluate`."
)
TRAINING_DATA_UNKNOWN = FindingKind(
    "training_data_unknown", "If you know its training data, import it again with --trained-on."
)
SCALING_INFERRED = FindingKind("scaling_inferred", "If that is wrong, import it with --scaling.")
AUDIT_WORSE = FindingKind(
    "audit_worse",
    "Review the version, then approve it with `trainshed promote`.",
    blocks_promotion=True,
)
AUDIT_FAILED = FindingKind("audit_failed", "Correct `audit` and run again.", blocks_promotion=True)
