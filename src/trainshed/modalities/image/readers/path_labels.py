"""Derive classes, user-given splits and groups from image paths."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from functools import partial

from trainshed.config.data import GroupPattern
from trainshed.datasets.io.files import normalize_unicode
from trainshed.datasets.labels import SPLIT_NAMES, TRAIN, UNASSIGNED, Annotation, parse_split_name

SUBFOLDER = "subfolder"

PathParts = tuple[str, ...]


def annotate_paths(
    names: Sequence[str], group: str | GroupPattern | None, class_level: int | None = None
) -> list[Annotation | None]:
    """Return one annotation per path in `names`; None for an image outside any class directory."""
    directories = {name.rpartition("/")[0] for name in names}
    parts = {
        directory: tuple(filter(None, normalize_unicode(directory).split("/")))
        for directory in directories
    }
    while not class_level and (root := _find_wrapper_directory(parts.values())):
        parts = {directory: path[1:] * (path[:1] == root) for directory, path in parts.items()}
    parse_path: Callable[[PathParts], tuple[int, PathParts]]
    if class_level:
        parse_path = partial(_parse_declared_path, class_level - 1)
    elif _has_top_level_splits(parts.values()):
        parse_path = _parse_split_class_path
    elif _has_splits_below_classes(parts.values()):
        parse_path = _parse_class_split_path
    else:
        parse_path = _parse_class_path
    by_directory = {
        directory: _build_annotation(*parse_path(path), group) for directory, path in parts.items()
    }
    annotations = [by_directory[name.rpartition("/")[0]] for name in names]
    if isinstance(group, GroupPattern):
        return [
            annotation and annotation._replace(group=extract_group(name, group))
            for name, annotation in zip(names, annotations, strict=True)
        ]
    return annotations


def extract_group(path: str, group: GroupPattern) -> str:
    """Return the first capture group, or the whole match, in the file name; "" if no match."""
    match = group.pattern.search(normalize_unicode(posixpath.basename(path)))
    return (match[1 if group.pattern.groups else 0] or "") if match else ""


def _find_wrapper_directory(paths: Collection[PathParts]) -> PathParts:
    """Return the top-level directory to strip from `paths`, or () if there is none.

    It either contains all other directories, or is the only one with `split/class` below it.
    """
    top_names = {path[0] for path in paths if path}
    if len(top_names) > 1:
        split_paths = [
            path for path in paths if len(path) > 1 and parse_split_name(path[1]) != UNASSIGNED
        ]
        split_parents = {path[0] for path in split_paths}
        splits = {parse_split_name(path[1]) for path in split_paths if len(path) > 2}
        is_only_parent = len(split_parents) == 1 and TRAIN in splits and len(splits) > 1
        return (*split_parents,) if is_only_parent and not _has_top_level_splits(paths) else ()
    only_train = len(top_names) == 1 and SPLIT_NAMES.get(min(top_names).lower()) == TRAIN
    if only_train and len({path[1] for path in paths if len(path) > 1}) > 1:
        return ()
    return (*top_names,) if any(len(path) > 1 for path in paths) else ()


def _has_top_level_splits(paths: Collection[PathParts]) -> bool:
    """Detect the `split/class` layout.

    A class may also be named `train`, so it needs class subdirectories and further evidence.
    """
    top_splits = {path[0]: parse_split_name(path[0]) for path in paths if path}
    train_classes = {path[1] for path in paths if len(path) > 1 and top_splits[path[0]] == TRAIN}
    if train_classes and any(len(path) > 1 and top_splits[path[0]] > TRAIN for path in paths):
        return True
    other_paths = {path for path in paths if path and top_splits[path[0]] != TRAIN}
    if len(train_classes) < 2 or any(len(path) > 1 for path in other_paths):
        return False
    # The other directories have no class subdirectories, like an unlabelled test set.
    has_files_in_train = any(len(path) == 1 and top_splits[path[0]] == TRAIN for path in paths)
    return not other_paths or (
        not has_files_in_train
        and sum(top_splits[path[0]] == UNASSIGNED for path in other_paths) <= 1
    )


def _has_splits_below_classes(paths: Collection[PathParts]) -> bool:
    splits = {SPLIT_NAMES.get(path[1].lower(), UNASSIGNED) for path in paths if len(path) > 1}
    return TRAIN in splits and splits != {TRAIN, UNASSIGNED}


def _parse_split_class_path(path: PathParts) -> tuple[int, PathParts]:
    if not path or (split := parse_split_name(path[0])) == UNASSIGNED:
        return UNASSIGNED, ()
    is_repeated = len(path) > 2 and path[1] == path[0]  # from extracting one zip per split
    return split, path[1 + is_repeated :]


def _parse_class_split_path(path: PathParts) -> tuple[int, PathParts]:
    split = SPLIT_NAMES.get(path[1].lower(), UNASSIGNED) if len(path) > 1 else UNASSIGNED
    return split, path if split == UNASSIGNED else path[:1] + path[2:]


def _parse_declared_path(class_index: int, path: PathParts) -> tuple[int, PathParts]:
    """Take the split from a directory above the class, or else from the one below it."""
    splits = [split for split in map(parse_split_name, path[:class_index]) if split != UNASSIGNED]
    return (
        (splits[-1], path[class_index:]) if splits else _parse_class_split_path(path[class_index:])
    )


def _parse_class_path(path: PathParts) -> tuple[int, PathParts]:
    return UNASSIGNED, path


def _build_annotation(
    split: int, path: PathParts, group: str | GroupPattern | None
) -> Annotation | None:
    if not path:
        return None
    return Annotation(path[0], split, path[1] if group == SUBFOLDER and len(path) > 1 else "")
