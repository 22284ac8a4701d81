"""Kinds of findings about faults that a job recovered from."""

from trainshed.common.finding import FindingKind

CORRUPT_CHECKPOINT = FindingKind("corrupt_checkpoint", "If this recurs, check the store.")
XLA_FALLBACK = FindingKind("xla_fallback", "For faster training, use layers that XLA supports.")
INCOMPLETE_REPORT = FindingKind("incomplete_report", "The judge step's log has the traceback.")
LEDGER_REBUILT = FindingKind(
    "ledger_rebuilt", "It was rebuilt from what remained. Check the store with `trainshed doctor`."
)
SPLITS_LOST = FindingKind(
    "splits_lost",
    "The splits were assigned again, so review the version before you promote it.",
    blocks_promotion=True,
    is_acceptable=False,
)
