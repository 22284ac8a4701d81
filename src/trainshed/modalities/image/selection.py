"""Select a snapshot's examples, and record why each other input is excluded."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS, TEST, UNASSIGNED, Annotation
from trainshed.datasets.snapshots import checks
from trainshed.datasets.snapshots.example_index import ExampleIndex
from trainshed.datasets.snapshots.summary import Note, SkippedInput
from trainshed.datasets.snapshots.time_splits import apply_time_column
from trainshed.datasets.splits.assignment import SplitAssignment, SplitRequest
from trainshed.datasets.splits.late_groups import merge_group_splits
from trainshed.datasets.targets import EncodedTarget
from trainshed.modalities.image.ledger import ImageLedger
from trainshed.modalities.image.reader import ImageCollection, ReadFailure
from trainshed.modalities.image.related.linking import assign_related_splits
from trainshed.modalities.tabular.parsing.stray_labels import correct_stray_labels
from trainshed.problems.problem_type import PROBLEM_TYPES
from trainshed.problems.recognition import check_problem_type

UNLABELLED_REASON = (
    "it has no label: it is outside the class directories, or its label cell is empty"
)
BRIDGE_REASON = (
    "it is new and would join two splits, as a duplicate or group member of images in both"
)


@dataclass
class UsableInputs:
    """The inputs that are readable and labelled."""

    positions: list[int]
    rows: list[int]
    labelled: list[Annotation]
    skipped: list[SkippedInput]
    ignored: list[str]
    notes: list[Note] = field(default_factory=list)


class Selection(NamedTuple):
    example_index: ExampleIndex
    positions: list[int]
    rows: list[int]
    excluded: list[SkippedInput]
    notes: list[Note]
    time_column: str | None


def filter_usable_inputs(
    images: ImageCollection, outcomes: list[int | ReadFailure], settings: DataSettings
) -> UsableInputs:
    """Return the readable, labelled inputs; raise `InputError` if they cannot be trained on."""
    usable_inputs = select_labelled_inputs(images, outcomes, settings)
    labels = {item.label for item in usable_inputs.labelled}
    checks.check_classes(labels, usable_inputs.skipped, usable_inputs.ignored, settings)
    checks.check_labels_are_not_splits(labels, settings)
    checks.check_groups(usable_inputs.labelled, settings)
    return usable_inputs


def select_labelled_inputs(
    images: ImageCollection, outcomes: list[int | ReadFailure], settings: DataSettings
) -> UsableInputs:
    readable = {
        index: row for index, row in enumerate(outcomes) if not isinstance(row, ReadFailure)
    }
    faults = [
        (images.names[index], item)
        for index, item in enumerate(outcomes)
        if isinstance(item, ReadFailure)
    ]
    unreadable = [
        SkippedInput(input=name, reason=fault.reason)
        for name, fault in faults
        if not fault.is_non_image
    ]
    checks.check_unreadable_fraction(unreadable, len(readable), settings)
    usable_inputs = UsableInputs(
        [], [], [], unreadable, [name for name, fault in faults if fault.is_non_image]
    )
    annotations = images.get_annotations(list(readable))
    labels = correct_stray_labels(
        [item.label if item else "" for item in annotations],
        np.arange(len(annotations)),
        settings.all_targets[0],
        usable_inputs.notes,
    )
    for (index, row), labelled, label in zip(readable.items(), annotations, labels, strict=True):
        if labelled is None or not label:
            usable_inputs.skipped.append(
                SkippedInput(input=images.names[index], reason=UNLABELLED_REASON)
            )
        else:
            usable_inputs.positions.append(index)
            usable_inputs.rows.append(row)
            usable_inputs.labelled.append(labelled._replace(label=label))
    return usable_inputs


def select_examples(
    usable_inputs: UsableInputs, names: list[str], ledger: ImageLedger, settings: DataSettings
) -> Selection:
    """Assign splits and build the example index. Updates `ledger.splits` and `ledger.groups`."""
    order = np.argsort(ledger.fingerprints["id"][usable_inputs.rows], kind="stable")
    positions, rows = np.array(usable_inputs.positions)[order], np.array(usable_inputs.rows)[order]
    labelled = [usable_inputs.labelled[index] for index in order.tolist()]
    inputs = [names[index] for index in positions.tolist()]
    targets = encode_targets(labelled, settings)
    _check_targets(targets, inputs, settings)
    primary = targets[0].select_examples(np.arange(len(labelled)))
    classes, labels = primary.target.classes, primary.labels
    given = np.array([item.split for item in labelled], np.int8)

    conflicts = _find_label_conflicts(
        ledger.fingerprints["look"][rows], primary.compute_label_codes()
    )
    exact_labels = primary.get_exact_labels()
    reasons = {
        index: f"identical to {inputs[other]}, which is labelled {exact_labels[other]}"
        for index, other in conflicts.items()
    }
    consistent = np.setdiff1d(np.arange(len(rows)), list(conflicts))
    groups = _merge_group_memberships(ledger.groups, rows, labelled)
    recorded = np.full(len(ledger.fingerprints), UNASSIGNED, np.int8)
    recorded[: len(ledger.splits)] = ledger.splits
    request = SplitRequest(rows[consistent], labels[consistent], given[consistent])
    assert ledger.related_pairs is not None
    recorded, group_notes = merge_group_splits(request, recorded, ledger.duplicate_pairs, groups)
    assignment, split_notes = assign_related_splits(
        request, recorded, ledger.duplicate_pairs, groups, ledger.related_pairs
    )
    notes = [*usable_inputs.notes, *group_notes, *split_notes]
    ledger.splits, ledger.groups = (
        assignment.recorded_splits,
        groups[assignment.recorded_splits[groups[:, 0]] != UNASSIGNED],
    )

    splits = np.full(len(rows), UNASSIGNED, np.int8)
    splits[consistent] = assignment.splits
    reasons = _get_exclusion_reasons(assignment, rows, splits, inputs) | reasons
    excluded = {
        index: SkippedInput(input=inputs[index], reason=reasons[index])
        for index in sorted(reasons, key=inputs.__getitem__)
    }
    excluded_indices = np.array(list(excluded), int)
    checks.check_excluded_fraction(
        excluded_indices, excluded.__getitem__, labels, classes, settings, "images"
    )

    units = assignment.units
    time_column = time.column if (time := labelled[0].time) and TEST not in given else None
    if time_column:
        splits, withheld, blocks, time_notes = apply_time_column(
            time_column,
            np.array([item.time.value for item in labelled if item.time]),
            SplitRequest(units[rows], labels, given),
            _get_unit_splits(units, units, recorded)[rows],
            splits,
            primary,
            settings,
        )
        notes += time_notes
        # A unit's deleted members age with it, so that they can be restored.
        aged_splits = _get_unit_splits(units, units[rows], splits)
        is_aged = (aged_splits != UNASSIGNED) & (ledger.splits != UNASSIGNED)
        is_aged &= (recorded == UNASSIGNED) | (aged_splits < recorded)
        ledger.splits[is_aged] = aged_splits[is_aged]
        splits[withheld] = UNASSIGNED
        block_ids = np.arange(units.max() + 1)
        block_ids[units[rows]] = blocks
        units = block_ids[units]

    kept = np.flatnonzero(splits != UNASSIGNED)
    first, *secondary = (item.select_examples(kept) for item in targets)
    group_ids = _compute_group_ids(units, rows[kept])
    former = np.setdiff1d(np.flatnonzero(group_ids >= 0), rows[kept])
    example_index = ExampleIndex(
        classes=first.target.classes,
        contents=ledger.fingerprints["id"][rows[kept]],
        inputs=[inputs[index] for index in kept.tolist()],
        labels=first.labels,
        splits=splits[kept],
        groups=group_ids[rows[kept]],
        former_contents=ledger.fingerprints["id"][former],
        former_groups=group_ids[former],
        target=first.target.name,
        secondary_targets=tuple(secondary),
        outputs=first.target.outputs,
        values=first.values,
    )
    checks.check_classes(example_index.classes, list(excluded.values()), [], settings)
    checks.check_splits(example_index, bool((recorded != UNASSIGNED).any()), settings, "images")
    return Selection(
        example_index,
        positions[kept].tolist(),
        rows[kept].tolist(),
        list(excluded.values()),
        notes,
        time_column,
    )


def _check_targets(targets: list[EncodedTarget], inputs: list[str], settings: DataSettings) -> None:
    for target, target_settings in zip(targets, settings.all_targets, strict=True):
        # A directory is a class, however it is named.
        pairs = zip(target.get_exact_labels().tolist(), inputs, strict=True)
        if not all(f"/{label}/" in f"/{name}" for label, name in pairs):
            check_problem_type(target, target_settings, settings)
    if (is_missing := targets[0].labels == UNASSIGNED).any():
        raise InputError(
            f"The label of {inputs[is_missing.argmax()]} marks a missing value. Correct it."
        )


def _get_unit_splits(units: np.ndarray, member_units: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Return, for each of `units`, its members' split nearest to training, or `UNASSIGNED`."""
    unit_splits, assigned = np.full(units.max() + 1, len(SPLITS), np.int8), splits != UNASSIGNED
    np.minimum.at(unit_splits, member_units[assigned], splits[assigned])
    return np.where(unit_splits == len(SPLITS), UNASSIGNED, unit_splits)[units]


def encode_targets(labelled: list[Annotation], settings: DataSettings) -> list[EncodedTarget]:
    """Encode every target. Only a manifest gives an image more than one label."""
    secondary_count = len(settings.all_targets) - 1
    values = (
        (item.label, *(item.extra_labels or [item.label] * secondary_count)) for item in labelled
    )
    return [
        PROBLEM_TYPES[settings.problem_type].encode_target(
            target_settings, column, np.arange(len(labelled))
        )
        for target_settings, column in zip(
            settings.all_targets, zip(*values, strict=True), strict=True
        )
    ]


def _find_label_conflicts(pixel_hashes: np.ndarray, labels: np.ndarray) -> dict[int, int]:
    """Map each example to a pixel-identical example with a different label, if one exists."""
    _, first_indices, inverse = np.unique(pixel_hashes, return_index=True, return_inverse=True)
    mismatches = np.flatnonzero(labels != labels[first_indices][inverse])
    mismatch_by_hash = dict(zip(inverse[mismatches].tolist(), mismatches.tolist(), strict=True))
    return {
        index: mismatch_by_hash[inverse[index]]
        if labels[index] == labels[first_indices[inverse[index]]]
        else first_indices[inverse[index]]
        for index in np.flatnonzero(np.isin(inverse, inverse[mismatches])).tolist()
    }


def hash_group_name(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7], "little")


def _merge_group_memberships(
    previous_groups: np.ndarray, rows: np.ndarray, labelled: list[Annotation]
) -> np.ndarray:
    """Return (row, group hash) pairs: declared groups for `rows`, previous groups for the rest."""
    declared = [
        (row, hash_group_name(item.group))
        for row, item in zip(rows.tolist(), labelled, strict=True)
        if item.group
    ]
    kept = previous_groups[~np.isin(previous_groups[:, 0], rows)]
    return np.concatenate([kept, np.array(declared, np.int64).reshape(-1, 2)])


def _compute_group_ids(units: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each ledger row's group id: its unit's first index in `rows`, or -1 if absent.

    The id does not depend on the ledger's history.
    """
    group_ids = np.full(len(units), -1, np.int32)
    present, first_indices = np.unique(units[rows], return_index=True)
    group_ids[present] = first_indices
    return group_ids[units]


def _get_exclusion_reasons(
    assignment: SplitAssignment, rows: np.ndarray, splits: np.ndarray, inputs: list[str]
) -> dict[int, str]:
    kept, excluded_indices = (
        np.flatnonzero(splits != UNASSIGNED),
        np.flatnonzero(splits == UNASSIGNED),
    )
    if not len(excluded_indices):
        return {}
    by_duplicate_set = dict(
        zip(assignment.duplicate_sets[rows[kept]].tolist(), kept.tolist(), strict=True)
    )
    by_unit = dict(zip(assignment.units[rows[kept]].tolist(), kept.tolist(), strict=True))

    def get_reason(row: int) -> str:
        if assignment.bridges[row]:
            return BRIDGE_REASON
        for relation, other in (
            ("a duplicate of", by_duplicate_set.get(assignment.duplicate_sets[row])),
            ("in one group with", by_unit.get(assignment.units[row])),
        ):
            if other is not None:
                return f"{relation} {inputs[other]}, which is in the {SPLITS[splits[other]]} split"
        return "a duplicate or group member was previously in another split"

    return {index: get_reason(rows[index]) for index in excluded_indices.tolist()}
