"""A prediction run's drift check: of its inputs, by feature, and of its predictions."""

from collections.abc import Sequence

from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.prediction import DRIFT
from trainshed.monitoring.input_drift import FeatureDrift
from trainshed.problems.evidence import DriftResult

PREDICTIONS_SUBJECT = "predictions"
MAX_LISTED_CAUSES = 3


def create_drift_findings(features: Sequence[FeatureDrift], result: DriftResult) -> list[Finding]:
    """Return a finding for each cause, the largest first, so that each can be accepted alone."""
    findings = [
        DRIFT.create_finding(f"Drift: {item.cause}.", item.feature)
        for item in sorted(features, key=lambda item: -item.distance)
        if item.cause
    ]
    return findings + [DRIFT.create_finding(result.reason, PREDICTIONS_SUBJECT)] * result.raised


def summarise_drift(findings: Sequence[Finding], result: DriftResult) -> DriftResult:
    """Return the run's verdict, given the drift findings that the project does not accept."""
    causes = [item.message.removeprefix("Drift: ").removesuffix(".") for item in findings]
    if omitted_count := len(causes[MAX_LISTED_CAUSES:]):
        causes[MAX_LISTED_CAUSES:] = [f"and {omitted_count:,} more"]
    reason = "No drift, other than what the project accepts." if result.raised else result.reason
    return DriftResult(
        raised=bool(causes),
        reason=f"Drift: {'; '.join(causes)}." if causes else reason,
        figures=result.figures,
    )
