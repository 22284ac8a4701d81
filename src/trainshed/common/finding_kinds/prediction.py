"""Kinds of findings about a prediction run."""

from trainshed.common.finding import FindingKind

DRIFT = FindingKind("drift", "Label some of these inputs and retrain.")
UNREADABLE_INPUTS = FindingKind("unreadable_inputs", "Correct them and predict again.")
DRIFT_NOT_CHECKED = FindingKind(
    "drift_not_checked", "`trainshed doctor` names the file to restore."
)
MISSING_ID_COLUMN = FindingKind("missing_id_column", "Add the column to the inputs.")
NO_INPUT_REFERENCE = FindingKind(
    "no_input_reference", "Train a new version, and promote it if the gate keeps this one."
)
