"""Build a snapshot's summary: counts, changes, notes and findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.data import (
    IGNORED_FILES,
    SIMILAR_CLASS_NAME,
    SKIPPED_INPUTS,
    TINY_CLASS,
    UNMEASURED_CLASS,
    UNTRAINED_CLASS,
)
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS, TRAIN, UNASSIGNED
from trainshed.datasets.snapshots.example_index import ExampleIndex, ExampleMatch
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.datasets.snapshots.summary import (
    MAX_LISTED_ITEMS,
    ColumnDescription,
    Note,
    SkippedInput,
    SnapshotChanges,
    SnapshotSummary,
    format_truncated_list,
)
from trainshed.datasets.targets import EncodedTarget, get_regrouping_findings, normalise_integer
from trainshed.datasets.tiny_classes import find_tiny_classes


def summarise_snapshot(
    example_index: ExampleIndex,
    settings: DataSettings,
    skipped: list[SkippedInput],
    ignored: list[str],
    snapshot_changes: SnapshotChanges | None,
    notes: list[Note],
) -> SnapshotSummary:
    target = example_index.encoded_targets[0]
    names, noun, counts = _count_examples(target, example_index.splits)
    notes = [
        *notes,
        *_get_group_notes(example_index),
        *(() if target.is_continuous else _get_class_findings(names, counts, settings)),
        *_get_target_notes(example_index),
        *get_regrouping_findings(settings.all_targets, example_index.targets),
    ]
    return SnapshotSummary(
        counts=_key_counts_by_split(np.bincount(example_index.splits, minlength=len(SPLITS))),
        class_noun=noun,
        class_counts=dict(zip(names, map(_key_counts_by_split, counts), strict=True)),
        skipped=skipped,
        ignored=ignored,
        changes=snapshot_changes,
        notes=[note for note in notes if isinstance(note, str)],
        findings=[note for note in notes if isinstance(note, Finding)],
        columns=[note for note in notes if isinstance(note, ColumnDescription)],
    )


def _count_examples(
    target: EncodedTarget, splits: np.ndarray
) -> tuple[Sequence[str], str, np.ndarray]:
    """Return names, what they are, and their example counts, int (len(names), splits)."""
    if indicators := dict(target.list_indicators()):
        rows = [
            np.bincount(splits[column > 0], minlength=len(SPLITS)) for column in indicators.values()
        ]
        return list(indicators), "labels", np.array(rows)
    counts = np.zeros((len(target.target.classes), len(SPLITS)), int)
    np.add.at(counts, (target.labels, splits), 1)
    return target.target.classes, "ranges" if target.is_continuous else "classes", counts


def _key_counts_by_split(counts: np.ndarray) -> dict[str, int]:
    return dict(zip(SPLITS, counts.tolist(), strict=True))


def count_changes(
    example_index: ExampleIndex,
    snapshot_id: str,
    previous: Snapshot,
    example_match: ExampleMatch,
) -> SnapshotChanges | None:
    if snapshot_id == previous.id:
        return previous.summary.changes
    older = previous.example_index
    new_counts, old_counts = (
        np.bincount(item, minlength=sum(map(len, example_match))) for item in example_match
    )
    retained_count = np.minimum(new_counts, old_counts).sum()
    same_split = np.isin(
        example_match.older * 3 + older.splits, example_match.newer * 3 + example_index.splits
    )
    return SnapshotChanges(
        since=previous.id,
        added=len(example_match.newer) - retained_count,
        removed=len(example_match.older) - retained_count,
        relabelled=sum(
            item.relabelled
            for item in example_index.count_class_changes(older, example_match).values()
        ),
        moved=((new_counts[example_match.older] > 0) & ~same_split).sum(),
    )


def _get_target_notes(example_index: ExampleIndex) -> list[str]:
    return [
        f"The target {target.name} has {len(target.output_names):,} "
        f"{'outputs' if target.outputs else 'classes'}: "
        f"{format_truncated_list(target.output_names)}."
        + f" Examples with no label for it: {(labels == UNASSIGNED).sum():,}."
        * (UNASSIGNED in labels)
        for target, labels, _ in example_index.secondary_targets
    ]


def _get_group_notes(example_index: ExampleIndex) -> list[str]:
    sizes = np.bincount(example_index.groups)
    if not (group_sizes := sizes[sizes > 1]).size:
        return []
    description = f"{group_sizes.size:,} sets (the largest has {group_sizes.max():,}), each"
    return [
        f"{group_sizes.sum():,} examples are duplicates or members of a group. They form "
        f"{description if group_sizes.size > 1 else 'one set,'} within one split."
    ]


def get_skipped_findings(skipped: list[SkippedInput], skipped_count: int) -> list[Finding]:
    """Report `skipped_count` skipped inputs, of which `skipped` lists the first."""
    if not skipped:
        return []
    examples = "; ".join(map(str, skipped[:MAX_LISTED_ITEMS]))
    qualifier = ", such as" if skipped_count > MAX_LISTED_ITEMS else ":"
    return [SKIPPED_INPUTS.create_finding(f"Skipped {skipped_count:,}{qualifier} {examples}.")]


def get_ignored_file_findings(file_names: Sequence[str], reason: str) -> list[Finding]:
    message = f"Ignored files ({reason}): {format_truncated_list(file_names)}."
    return [IGNORED_FILES.create_finding(message)] if file_names else []


def _get_class_findings(
    classes: Sequence[str], counts: np.ndarray, settings: DataSettings
) -> Iterator[Finding]:
    """`counts` is int, shape (classes, splits)."""
    for name, row in zip(classes, counts, strict=True):
        kind = UNMEASURED_CLASS
        if row[TRAIN] == 0:
            kind, problem = UNTRAINED_CLASS, "No training examples, so no model can predict"
        elif row[TRAIN] == row.sum():
            problem = "Too small to split, or not in the given splits, so used for training only"
        elif not row.all():
            problem = f"No {SPLITS[row.argmin()]} examples, so not measured there"
        else:
            continue
        yield kind.create_finding(f"{problem}: {name} ({row.sum():,}).", name)
    for index in np.flatnonzero(
        find_tiny_classes(counts[:, TRAIN]) & settings.has_classes
    ).tolist():
        name = classes[index]
        message = (
            f"The class {name!r} has only {counts[index].sum():,} examples, so it does not affect "
            "the default metric and gets no extra decision weight."
        )
        yield TINY_CLASS.create_finding(message, name)
    spellings: dict[str, list[str]] = {}
    for name in classes:
        if len(name) > 1:
            spellings.setdefault(normalise_integer(name.strip().rstrip(".")).casefold(), []).append(
                name
            )
    for names in spellings.values():
        if len(names) > 1:
            listed = ", ".join(map(repr, names))
            yield SIMILAR_CLASS_NAME.create_finding(
                f"Classes that differ only in case, whitespace or a final `.` or `.0`: {listed}.",
                names[0],
            )
