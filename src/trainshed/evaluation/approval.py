"""Conditions under which a promotion requires manual approval."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from trainshed.common.finding import Finding, FindingKind
from trainshed.common.finding_kinds import gate
from trainshed.config.acceptance import is_accepted
from trainshed.evaluation.settings import GateSettings

# Fraction of a class's previous examples that may be relabelled or removed without approval.
MAX_CHANGED_FRACTION = 0.1
_MAX_LISTED_NAMES = 3


class ApprovalReason(NamedTuple):
    message: str
    """A clause that can follow "because"."""
    invalidates_comparison: bool
    """True if the comparison is unreliable, so approval is requested even without a gain."""
    kind: FindingKind | None = None
    """The kind of the finding to record. None if the reason is an already recorded finding."""
    subject: str = ""


def get_approval_reasons(
    settings: GateSettings,
    findings: Iterable[Finding] = (),
    *,
    removed_classes: Collection[str] = (),
    source_changed: bool = False,
    class_changes: Mapping[str, tuple[int, int, int]] | None = None,
    changed_columns: Collection[str] = (),
    changed_targets: Collection[str] = (),
    rolled_back: bool = False,
) -> list[ApprovalReason]:
    """Return the reasons why this promotion requires manual approval.

    Args:
        settings: Supplies `approval` and `accept`.
        findings: The run's findings that the project does not accept.
        removed_classes: The champion's classes that the data no longer has.
        source_changed: Whether the data source differs from the champion's.
        class_changes: (total, relabelled, removed) example counts for each class of the
            champion's snapshot.
        changed_columns: Input columns that only the challenger has, or whose kind differs.
        changed_targets: Additional targets that only one model predicts.
        rolled_back: Whether the last promotion was undone.
    """
    reasons: list[ApprovalReason] = []

    def exclude_accepted(kind: FindingKind, names: Iterable[str]) -> list[str]:
        return [name for name in names if not is_accepted(settings.accept, kind.name, name)]

    def add_reason(kind: FindingKind, message: str, names: Collection[str] = ()) -> None:
        if not is_accepted(settings.accept, kind.name, subject := ", ".join(names)):
            reasons.append(ApprovalReason(message, True, kind, subject))

    if names := exclude_accepted(gate.CLASSES_REMOVED, removed_classes):
        add_reason(gate.CLASSES_REMOVED, f"the data no longer has {format_names(names)}", names)
    if source_changed:
        add_reason(gate.SOURCE_CHANGED, "the data comes from another source than the champion's")
    # Clients must supply these columns, and depend on these targets.
    for kind, nouns, changed_names in (
        (gate.COLUMNS_CHANGED, ("column", "columns"), changed_columns),
        (gate.TARGETS_CHANGED, ("target", "targets"), changed_targets),
    ):
        if names := exclude_accepted(kind, changed_names):
            add_reason(kind, f"the two models differ in {format_names(names, *nouns)}", names)
    changed_classes = {
        name: (known, relabelled, removed)
        for name, (known, relabelled, removed) in (class_changes or {}).items()
        if name not in removed_classes and relabelled + removed > MAX_CHANGED_FRACTION * known
    }
    if names := exclude_accepted(gate.EXAMPLES_CHANGED, changed_classes):
        counts = [changed_classes[name] for name in names]
        known, relabelled, removed = map(sum, zip(*counts, strict=True))
        change_counts = {"changed label": relabelled, "were removed": removed}
        summary = " and ".join(
            f"{count:,} {change}" for change, count in change_counts.items() if count
        )
        message = f"of the {known:,} known examples of {format_names(names)}, {summary}"
        add_reason(gate.EXAMPLES_CHANGED, message, names)

    if rolled_back:
        message = "the last promotion was rolled back"
        reasons.append(ApprovalReason(message, False, gate.ROLLED_BACK))
    if settings.approval:
        message = "the project sets `approval: true`"
        reasons.append(ApprovalReason(message, False, gate.APPROVAL_REQUIRED))
    return reasons + _get_finding_reasons(findings)


def convert_to_findings(reasons: Iterable[ApprovalReason]) -> list[Finding]:
    return [
        kind.create_finding(f"{message[0].upper()}{message[1:]}.", subject)
        for message, _, kind, subject in reasons
        if kind
    ]


def _get_finding_reasons(findings: Iterable[Finding]) -> list[ApprovalReason]:
    """Return one reason for each kind of finding that blocks promotion."""
    subjects: dict[str, set[str]] = {}
    for finding in findings:
        if finding.blocks_promotion:
            subjects.setdefault(finding.kind, set()).update(filter(None, [finding.subject]))
    reasons = []
    for kind, names in subjects.items():
        suffix = f" for {format_names(sorted(names), 'subject', 'subjects')}" if names else ""
        reasons.append(ApprovalReason(f"the run has the finding {kind}{suffix}", False))
    return reasons


def format_names(items: Collection[str], singular: str = "class", plural: str = "classes") -> str:
    """Format `items` as a noun phrase, listing at most `_MAX_LISTED_NAMES` of them."""
    names = [repr(name) for name in items]
    if len(names) == 1:
        return f"{singular} {names[0]}"
    if len(names) > _MAX_LISTED_NAMES:
        names[_MAX_LISTED_NAMES:] = [f"{len(names) - _MAX_LISTED_NAMES} more"]
    return f"{plural} {', '.join(names[:-1])} and {names[-1]}"
