"""The entries of `FINDING_KINDS`. Each `FindingKind` here needs a row in docs/findings.md."""
