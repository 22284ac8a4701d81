"""Find the files that label a directory's images, and the images that such a file lists."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.datasets import limits
from trainshed.datasets.io.delimited import normalize_column_name, translate_parse_errors
from trainshed.datasets.io.files import (
    MISSING_FILE_REASON,
    OUTSIDE_SOURCE_REASON,
    Directory,
    FileCollection,
    has_image_suffix,
)
from trainshed.datasets.label_sets import SEPARATOR
from trainshed.datasets.snapshots.summary import Note, format_truncated_list
from trainshed.modalities.image.reader import ImageCollection, ReadFailure
from trainshed.modalities.image.readers.image_names import (
    is_outside_directory,
    locate_images,
    names_images,
)
from trainshed.modalities.image.readers.label_format import IMAGE_COLUMN, LABEL_FORMATS, LabelFormat
from trainshed.modalities.image.readers.manifest import (
    PATH_COLUMNS,
    Manifest,
    ManifestRow,
    annotate_manifests,
    get_label_column_names,
    has_label_column,
    read_paths,
)
from trainshed.modalities.source import compute_version_stamp
from trainshed.modalities.tabular.parsing.files import DIRECTORY_TABLE_SUFFIXES, TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.given_splits import is_unlabelled_file
from trainshed.modalities.tabular.parsing.label_columns import merge_indicator_columns
from trainshed.modalities.tabular.parsing.malformed_rows import drop_faulty_rows
from trainshed.modalities.tabular.parsing.sheets import read_frames, read_full_frame
from trainshed.problems.problem_type import PROBLEM_TYPES
from trainshed.storage import StoreEntry

SAMPLE_SIZE = 20
MAX_FILES_PER_SUFFIX = 30
"""More files of one kind are per-image annotations, not lists of images."""


class LabelFile(NamedTuple):
    file: TableFile
    frame: TableFrame
    image_column: str
    format: LabelFormat | None = None
    """None for an ordinary manifest."""


@dataclass
class ImageListing:
    rows: list[ManifestRow] = field(default_factory=list)
    entries: dict[str, StoreEntry] = field(default_factory=dict)
    """The file of each row's path, if it exists."""
    notes: list[Note] = field(default_factory=list)

    def compute_stamps(self, directory: Directory) -> list[int]:
        entries = (self.entries.get(path, StoreEntry(path, 0, 0, "")) for path, _ in self.rows)
        return [compute_version_stamp(directory, entry, "listed") for entry in entries]

    def open_images(self, files: FileCollection, stamps: list[int] | None) -> ImageCollection:
        from trainshed.modalities.image.readers.image_files import FileImages, ImageEntry

        outside = ReadFailure(f"{OUTSIDE_SOURCE_REASON}, which is the manifest's directory")
        missing = ReadFailure(f"{MISSING_FILE_REASON} below the manifest's directory")
        image_entries = [
            ImageEntry(path, self.entries[path].key, self.entries[path].size)
            if path in self.entries
            else ImageEntry(path, outside if is_outside_directory(path) else missing)
            for path, _ in self.rows
        ]
        images = FileImages(
            files,
            image_entries,
            stamps,
            lambda indices: [self.rows[index].annotation for index in indices],
            all_images=True,
        )
        images.notes = self.notes
        return images


def get_expected_columns(settings: DataSettings) -> list[str]:
    """Return the names by which a manifest's header is recognised."""
    labels = [name for names in get_label_column_names(settings) for name in names]
    return [*labels, *([settings.image_column] if settings.image_column else PATH_COLUMNS)]


def read_first_rows(file: TableFile, settings: DataSettings) -> TableFrame:
    frames = read_frames(file, get_expected_columns(settings))
    header = next(frames)
    return next(frames, header)


def list_text_samples(frame: TableFrame, settings: DataSettings) -> dict[str, list[str]]:
    """Return the leading cells of each column that may name images, the likeliest first."""
    if settings.image_column:
        return {frame.require_column(settings.image_column, "Check `image_column`."): []}
    reserved = [*settings.ignore, *get_label_column_names(settings)[0], str(settings.group)]
    names = [*filter(None, map(frame.find_column, PATH_COLUMNS)), *frame.columns]
    return {
        name: list(filter(None, frame.read_text(name, slice(SAMPLE_SIZE)).to_pylist()))
        for name in names
        if normalize_column_name(name) not in map(normalize_column_name, reserved)
        and frame.has_text(name)
    }


def find_image_column(
    frame: TableFrame, image_paths: Sequence[str], settings: DataSettings
) -> str | None:
    """Return the column whose cells are names or ids of `image_paths`."""
    stems = {posixpath.splitext(posixpath.basename(path))[0] for path in image_paths}
    for name, sample in list_text_samples(frame, settings).items():
        is_possible = any(has_image_suffix(cell) or "/" in cell or cell in stems for cell in sample)
        if settings.image_column or (
            is_possible and names_images(frame.read_text(name).to_pylist(), image_paths)
        ):
            return name
    return None


def read_export(file: TableFile, settings: DataSettings) -> LabelFile | None:
    """Return the manifest of a labelling tool's export; None if `file` is not one."""
    for label_format in LABEL_FORMATS:
        if file.entry.key.lower().endswith(label_format.suffixes):
            _check_size(file)
            with translate_parse_errors(file.name):
                frame = label_format.read(file, settings)
            if frame is not None:
                return LabelFile(file, frame, IMAGE_COLUMN, label_format)
    return None


def read_manifest_file(file: TableFile, image_column: str, settings: DataSettings) -> LabelFile:
    _check_size(file)
    return LabelFile(file, read_full_frame(file, get_expected_columns(settings)), image_column)


def find_label_files(
    directory: Directory, entries: Sequence[StoreEntry], settings: DataSettings, is_required: bool
) -> list[LabelFile]:
    """Return the files among `entries` that list its images, all of the most specific format.

    Unless `is_required`, a file that cannot be parsed is passed over.
    """
    image_paths = [entry.key for entry in entries if has_image_suffix(entry.key)]
    table_suffixes, by_suffix = (*DIRECTORY_TABLE_SUFFIXES, ".xlsx"), dict[str, list[TableFile]]()
    suffixes = (*table_suffixes, *(suffix for item in LABEL_FORMATS for suffix in item.suffixes))
    for entry in entries:
        if entry.key.lower().endswith(suffixes):
            file = TableFile(entry.key, directory, entry, settings)
            by_suffix.setdefault(posixpath.splitext(entry.key)[1], []).append(file)

    def read_file(file: TableFile) -> LabelFile | None:
        if export := read_export(file, settings):
            return export
        if not file.name.lower().endswith(table_suffixes):
            return None
        column = find_image_column(read_first_rows(file, settings), image_paths, settings)
        return read_manifest_file(file, column, settings) if column else None

    found, errors = list[LabelFile](), []
    for files in by_suffix.values():
        for file in files if len(files) <= MAX_FILES_PER_SUFFIX else ():
            try:
                found += filter(None, [read_file(file)])
            except InputError as error:
                errors.append(error)
    if is_required and errors:
        raise InputError(f"{errors[0]} If it holds no labels, point `data` at the file that does.")
    orders = [item.format.order if item.format else math.inf for item in found]
    return [item for item, order in zip(found, orders, strict=True) if order == min(orders)]


def list_images(
    label_files: Sequence[LabelFile],
    directory: Directory,
    list_entries: Callable[[], Sequence[StoreEntry]],
    settings: DataSettings,
    requires_labels: bool = True,
) -> ImageListing:
    """Locate and annotate the images of `label_files`, which are in or below `directory`."""
    listing, manifests = ImageListing(), list[Manifest]()
    if requires_labels and len(label_files) > 1:
        label_files = _drop_unlabelled_files(label_files, settings, listing.notes)
    for label_file in label_files:
        if requires_labels:
            frame = drop_faulty_rows(label_file.frame, listing.notes)
            label_file = label_file._replace(frame=frame)
        with translate_parse_errors(label_file.file.name):
            paths, entries = _locate_rows(label_file, directory, list_entries, settings)
        if len(entries.keys() & listing.entries.keys()) > len(entries) / 2:
            names = format_truncated_list([item.file.name for item in label_files])
            raise InputError(
                f"Several files label the images of {settings.source}: {names}. Point `data` at "
                "one of them."
            )
        listing.entries |= entries
        manifests.append(Manifest(label_file.frame, label_file.image_column, paths))
        format_name = label_file.format.name if label_file.format else "manifest"
        listing.notes.append(f"Labels are read from {label_file.file.name} ({format_name}).")
    if requires_labels:
        listing.rows = annotate_manifests(manifests, settings, listing.notes)
        if not label_files[0].format:  # in an export, several rows are several annotators
            listing.rows = _merge_label_rows(listing.rows, settings)
    else:
        paths = [path for manifest in manifests for path in manifest.paths]
        listing.rows = [ManifestRow(path, None) for path in dict.fromkeys(paths)]
    return listing


def _merge_label_rows(rows: list[ManifestRow], settings: DataSettings) -> list[ManifestRow]:
    """Join the labels of a manifest that has a row for each label of an image.

    Without a `problem_type`, a few such images are conflicts; many stop the run as label sets.
    """
    labels = defaultdict(list)
    for path, annotation in rows:
        labels[ManifestRow(path, annotation and annotation._replace(label=""))].append(
            annotation.label if annotation else ""
        )
    merged_fraction = sum(len(names) > 1 for names in labels.values()) / max(1, len(labels))
    is_undeclared = "problem_type" not in settings.model_fields_set
    if not PROBLEM_TYPES[settings.problem_type].has_label_sets and not (
        is_undeclared and merged_fraction > settings.max_set_aside
    ):
        return rows
    return [
        ManifestRow(path, annotation and annotation._replace(label=SEPARATOR.join(sorted(names))))
        for (path, annotation), names in labels.items()
    ]


def _drop_unlabelled_files(
    label_files: Sequence[LabelFile], settings: DataSettings, notes: list[Note]
) -> Sequence[LabelFile]:
    paths, labelled = [item.file.name for item in label_files], []
    for item in label_files:
        names, frame = (
            get_label_column_names(settings)[0],
            merge_indicator_columns(item.frame, settings),
        )
        column = next(filter(frame.find_column, names), names[0])
        is_unlabelled = is_unlabelled_file(item.file.name, paths, frame, column, notes)
        if has_label_column(frame, settings) and not is_unlabelled:
            labelled.append(item)
    return labelled or label_files


def _locate_rows(
    label_file: LabelFile,
    directory: Directory,
    list_entries: Callable[[], Sequence[StoreEntry]],
    settings: DataSettings,
) -> tuple[list[str], dict[str, StoreEntry]]:
    """Return each row's path and the files that exist. Search only if most paths do not."""
    file, frame, column, label_format = label_file
    base = posixpath.join(posixpath.dirname(file.entry.key), settings.image_directory or "")
    cells = read_paths(frame, column, directory.location)
    paths = {
        cell: cell if "://" in cell else posixpath.normpath(posixpath.join(base, cell))
        for cell in cells
    }
    entries = directory.find_entries({p for p in paths.values() if not is_outside_directory(p)})
    if len(entries) <= len(paths) / 2:
        all_entries: dict[str, StoreEntry] = {}
        with suppress(InputError):  # the rows are then reported as missing files
            all_entries = {entry.key: entry for entry in list_entries()}
        prefix = f"{posixpath.normpath(base)}/".removeprefix("./")
        scope = [key for key in all_entries if key.startswith(prefix) and has_image_suffix(key)]
        located = locate_images(
            [cell for cell in paths if paths[cell] not in entries],
            scope if scope or settings.image_directory else all_entries,
            file.name,
            bool(label_format and label_format.matches_base_names),
        )
        located = {cell: key for cell, key in located.items() if key not in entries}
        paths |= located
        entries |= {key: all_entries[key] for key in located.values()}
    return [paths[cell] for cell in cells], entries


def _check_size(file: TableFile) -> None:
    if file.entry.size > limits.MAX_FILE_BYTES:
        raise InputError(
            f"{file.location} exceeds the manifest limit of {limits.MAX_FILE_BYTES // 10**6} MB."
        )
