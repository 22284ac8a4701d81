"""Something that a run detected and that its user should know. See docs/findings.md."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pydantic import BaseModel

from trainshed.common.registry import Registry

MAX_DISPLAYED_PER_KIND = 5


class Finding(BaseModel, frozen=True, from_attributes=True):
    kind: str
    """A name in `FINDING_KINDS`, such as `identifier_column`."""
    subject: str = ""
    """The column, class or file that it concerns. A project accepts it by kind and subject."""
    message: str
    remedy: str = ""
    """The project-file key or the action that resolves it."""
    blocks_promotion: bool = False
    """Whether a version that would be promoted is left `pending` instead."""

    def __str__(self) -> str:
        suffix = ", blocks promotion" if self.blocks_promotion else ""
        return f"[{self.kind}{suffix}] {self.message} {self.remedy}".strip()


@dataclass(frozen=True)
class FindingKind:
    """An instance in a module of `trainshed.common.finding_kinds` is registered."""

    name: str
    remedy: str
    blocks_promotion: bool = False
    is_acceptable: bool = True
    """Whether a project file may list the kind in `accept`."""

    def create_finding(self, message: str, subject: str = "") -> Finding:
        return Finding(
            kind=self.name,
            subject=subject,
            message=message,
            remedy=self.remedy,
            blocks_promotion=self.blocks_promotion,
        )


FINDING_KINDS = Registry[FindingKind]("finding kind", FindingKind, "trainshed.common.finding_kinds")


def truncate_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return findings for display: blocking ones first, and each kind's excess as a count."""
    by_kind: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: not finding.blocks_promotion):
        by_kind.setdefault(finding.kind, []).append(finding)
    displayed = []
    for group in by_kind.values():
        displayed += group[:MAX_DISPLAYED_PER_KIND]
        if omitted := group[MAX_DISPLAYED_PER_KIND:]:
            message = f"And {len(omitted):,} more; `--json` lists them all."
            displayed.append(
                omitted[0].model_copy(update={"subject": "", "message": message, "remedy": ""})
            )
    return displayed


def format_findings(findings: Iterable[Finding]) -> list[str]:
    return [str(finding) for finding in truncate_findings(findings)]


def log_findings(findings: Sequence[Finding]) -> None:
    from trainshed.common.progress import log_progress  # DAG parsing does not need rich

    for line in format_findings(findings):
        log_progress(line)


FindingHandler = Callable[[Sequence[Finding]], object]
_handler: ContextVar[FindingHandler] = ContextVar("finding_handler", default=log_findings)


def emit_findings(findings: Sequence[Finding]) -> None:
    """Record `findings` on this thread's running attempt, or log them if there is none.

    For code below the pipeline, which has no `Attempt`. Do not call it inside a transaction.
    """
    _handler.get()(findings)


@contextmanager
def route_findings(handler: FindingHandler) -> Iterator[None]:
    """Pass the findings of `emit_findings` to `handler` within the context."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
