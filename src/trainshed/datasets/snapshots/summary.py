"""The user-facing summary of a snapshot."""

from collections.abc import Sequence

from pydantic import BaseModel

from trainshed.common.finding import Finding

MAX_LISTED_ITEMS = 5
MAX_LISTED_CLASSES = 12
PROGRESS_LOG_THRESHOLD = 50_000
"""From this many files or rows, log the steps that have no progress bar."""


class ColumnDescription(BaseModel, frozen=True):
    name: str
    type: str
    """`number`, `time` or `text`."""
    role: str
    """`input`, `target`, `image`, `group`, `id`, `split`, `time` or `ignored`."""


Note = str | Finding | ColumnDescription
"""A line of description, a finding that needs the user's attention, or how a column was read."""


class SkippedInput(BaseModel, frozen=True):
    input: str
    reason: str

    def __str__(self) -> str:
        return f"{self.input}: {self.reason}"


class SnapshotChanges(BaseModel, frozen=True):
    """Example counts relative to the previous snapshot."""

    since: str
    added: int
    removed: int
    relabelled: int
    moved: int
    """Moved to another split, by a given split or by a link to a table row in another split."""


class SnapshotSummary(BaseModel, frozen=True):
    counts: dict[str, int]
    class_counts: dict[str, dict[str, int]]
    class_noun: str = "classes"
    """What the keys of `class_counts` are: `classes`, `labels` or `ranges`."""
    skipped: list[SkippedInput] = []
    """Inputs that are unreadable, unlabelled or excluded."""
    ignored: list[str] = []
    """Files that have neither image content nor an image extension."""
    changes: SnapshotChanges | None = None
    notes: list[str] = []
    """Description. In snapshots of releases up to 0.2.0, also the text of the findings."""
    findings: list[Finding] = []
    columns: list[ColumnDescription] = []
    """Every column of a table or manifest."""

    def format_lines(self) -> list[str]:
        total = sum(self.counts.values())
        lines = [
            f"{total:,} examples in {len(self.class_counts):,} {self.class_noun}: "
            f"{_format_split_counts(self.counts)}"
        ]
        classes = [
            f"{name}: {_format_split_counts(counts)}" for name, counts in self.class_counts.items()
        ]
        lines += _indent_items(classes, MAX_LISTED_CLASSES)
        if self.changes:
            counts = self.changes.model_dump(exclude={"since"})
            changed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
            lines.append(f"Since snapshot {self.changes.since}: {changed or 'no example changed'}")
        return lines + self.notes


def format_truncated_list(items: Sequence[object], separator: str = ", ") -> str:
    """Join the first `MAX_LISTED_ITEMS` items, followed by the count of the rest."""
    return separator.join(_truncate_items(items, MAX_LISTED_ITEMS))


def _truncate_items(items: Sequence[object], limit: int) -> list[str]:
    suffix = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return [*map(str, items[:limit]), *suffix]


def _indent_items(items: Sequence[object], limit: int) -> list[str]:
    return [f"  {line}" for line in _truncate_items(items, limit)]


def _format_split_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())
