"""Dataset validation that fails the snapshot step before training starts."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.datasets import limits
from trainshed.datasets.io.files import TEXT_SUFFIXES
from trainshed.datasets.labels import SPLITS, TRAIN, UNASSIGNED, Annotation, parse_split_name
from trainshed.datasets.snapshots.example_index import ExampleIndex
from trainshed.datasets.snapshots.summary import (
    MAX_LISTED_ITEMS,
    SkippedInput,
    format_truncated_list,
)

MAX_UNREADABLE_FRACTION, MAX_UNREADABLE_FILES = 0.05, 10
MAX_UNTRAINED_FRACTION = 0.1
RECORDED_SPLITS_HINT = (
    " Examples keep the splits that earlier runs gave them, so add new ones, or reassign the "
    "splits under another project name."
)
ALWAYS_ALLOWED_CLASS_COUNT = 20
LINE_SEPARATOR = "\n  "


def check_unreadable_fraction(
    unreadable: list[SkippedInput], readable_count: int, settings: DataSettings
) -> None:
    total = len(unreadable) + readable_count
    if len(unreadable) > max(MAX_UNREADABLE_FILES, MAX_UNREADABLE_FRACTION * total):
        raise InputError(
            f"{len(unreadable):,} of the {total:,} images in {settings.source} are unreadable, "
            f"which is more than {MAX_UNREADABLE_FRACTION:.0%}. Fix or remove them:"
            + _format_indented_list(unreadable)
            + _get_tabular_hint(settings)
        )


def check_class_limit(labels: Collection[str], settings: DataSettings) -> None:
    if settings.has_classes and len(labels) > limits.MAX_CLASSES:
        raise InputError(
            f"{settings.source} has {len(labels):,} classes, and the limit is "
            f"{limits.MAX_CLASSES:,}. Check that its directory names or labels are classes, or set "
            "`problem_type`."
        )


def check_classes(
    labels: Collection[str], skipped: list[SkippedInput], ignored: list[str], settings: DataSettings
) -> None:
    check_class_limit(labels, settings)
    if len(labels) < 2:
        description = f"only the class {min(labels)}" if labels else "no labelled images"
        unused = [*skipped, *(f"{name}: not an image" for name in ignored)]
        raise InputError(
            f"{settings.source} has {description}, and training needs at least two classes. Put "
            "the images in a directory per class, or point `data` at a CSV manifest of path and "
            "label." + _format_indented_list(unused) + _get_tabular_hint(settings)
        )


def check_label_column(
    column: str, classes: Sequence[str], example_count: int, settings: DataSettings
) -> None:
    if len(classes) < 2:
        if classes and not settings.has_classes:
            raise InputError(
                f"In {settings.source}, {column!r} does not vary, so it cannot be learned."
            )
        description = f"only the class {classes[0]}" if classes else "no labels"
        raise InputError(
            f"In {settings.source}, {column!r} has {description}, and training needs two classes."
        )
    if settings.has_classes and len(classes) > min(
        limits.MAX_CLASSES, max(ALWAYS_ALLOWED_CLASS_COUNT, example_count / 3)
    ):
        raise InputError(
            f"In {settings.source}, {column!r} has {len(classes):,} classes for {example_count:,} "
            f"examples ({format_truncated_list(classes)}), so it looks like a measurement or an "
            f"identifier. The limit is {limits.MAX_CLASSES:,} classes: set `problem_type` to "
            "regression or multilabel, name another column, or `regroup`."
        )


def check_labels_are_not_splits(labels: Collection[str], settings: DataSettings) -> None:
    """Reject class names that are all split names, which indicates a wrong directory layout."""
    splits = set(map(parse_split_name, labels))
    if UNASSIGNED not in splits and len(splits) > 1:
        raise InputError(
            f"The classes of {settings.source} would be {format_truncated_list(sorted(labels))}, "
            "which are names of "
            "splits. Lay the images out as train/CLASS/… and test/CLASS/…, or point `data` at a "
            "CSV manifest of path and label."
        )


def check_groups(labelled: list[Annotation], settings: DataSettings) -> None:
    if settings.group and not any(example.group for example in labelled):
        raise InputError(
            f"`group` gives no image of {settings.source} a group. Check it against the files: "
            "`subfolder` needs subdirectories in the class directories, and a pattern must match "
            "names."
        )


def check_excluded_fraction(
    excluded_indices: np.ndarray,
    get_reason: Callable[[int], SkippedInput],
    labels: np.ndarray,
    classes: Sequence[str],
    settings: DataSettings,
    example_noun: str,
) -> None:
    """Raise `InputError` if any class loses more than `max_set_aside` of its examples.

    `labels` is an int array of shape (n,), and `excluded_indices` indexes it.
    """
    totals = np.bincount(labels)
    excluded_counts = np.bincount(labels[excluded_indices], minlength=len(totals))
    worst_class = int(np.argmax(excluded_counts / totals))
    if excluded_counts[worst_class] / totals[worst_class] > settings.max_set_aside:
        reasons = [
            get_reason(index)
            for index in excluded_indices[labels[excluded_indices] == worst_class][
                :MAX_LISTED_ITEMS
            ].tolist()
        ]
        raise InputError(
            f"{excluded_counts[worst_class]:,} of the {totals[worst_class]:,} "
            f"{example_noun} of {'class' if settings.has_classes else 'stratum'} "
            f"{classes[worst_class]} would be excluded, "
            f"which is more than {settings.max_set_aside:.0%}:{_format_indented_list(reasons)}\n"
            "Fix the labels or splits, or raise `max_set_aside` to exclude them. If `group` "
            "is new, use a new project name to reassign the splits and keep every example."
        )


def check_splits(
    example_index: ExampleIndex, has_history: bool, settings: DataSettings, example_noun: str
) -> None:
    """Raise `InputError` if a split is empty, or a class or target lacks examples."""
    for target, *_ in example_index.secondary_targets:
        check_label_column(target.name, target.classes, len(example_index.labels), settings)
    trained = np.isin(example_index.labels, example_index.labels[example_index.splits == TRAIN])
    untrained = [
        example_index.classes[label] for label in np.unique(example_index.labels[~trained])
    ]
    exceeds_limit = (~trained).sum() > MAX_UNTRAINED_FRACTION * (
        example_index.splits != TRAIN
    ).sum()
    if settings.has_classes and (exceeds_limit or len(example_index.classes) - len(untrained) < 2):
        raise InputError(
            f"{settings.source} has no training {example_noun} of "
            f"{format_truncated_list(untrained) or 'a second class'}. "
            "Add some, or remove the others, and check that every split spells the classes alike."
        )
    for split, name in enumerate(SPLITS):
        if split not in example_index.splits:
            raise InputError(
                f"{settings.source} leaves nothing for the {name} split. A class needs at least "
                f"three {example_noun} that are neither duplicates nor members of one group."
                + (RECORDED_SPLITS_HINT if has_history else "")
            )
        for target, labels, _ in example_index.secondary_targets:
            if (labels[example_index.splits == split] == UNASSIGNED).all():
                raise InputError(
                    f"No example of the {name} split has a label for {target.name!r}. Label more "
                    "of them, or remove that target."
                )


def _get_tabular_hint(settings: DataSettings) -> str:
    if not settings.source.lower().endswith(TEXT_SUFFIXES):
        return ""
    return "\nTo train on the file's other columns instead, add its column of paths to `ignore`."


def _format_indented_list(items: Sequence[object]) -> str:
    return LINE_SEPARATOR + format_truncated_list(items, LINE_SEPARATOR) if items else ""
