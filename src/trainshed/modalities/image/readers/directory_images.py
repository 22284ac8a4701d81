"""Label the images of a directory or archive: by their directories, or by label files in it."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.reading import UNUSED_LABEL_FILE
from trainshed.config.data import DataSettings
from trainshed.datasets.io.files import Directory, has_image_suffix
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.datasets.snapshots.summary_builder import get_ignored_file_findings
from trainshed.modalities.image.reader import ImageCollection
from trainshed.modalities.image.readers.image_files import FileImages, ImageEntry
from trainshed.modalities.image.readers.layout import DirectoryLayout
from trainshed.modalities.image.readers.path_labels import SUBFOLDER
from trainshed.modalities.image.source import check_image_settings, check_manifest_settings
from trainshed.storage import StoreEntry

if TYPE_CHECKING:
    from trainshed.modalities.image.readers.label_files import LabelFile


def open_directory_images(
    directory: Directory,
    entries: list[StoreEntry],
    stamps: list[int] | None,
    settings: DataSettings,
) -> ImageCollection:
    """`stamps` has the version stamp of each of `entries`."""
    layout = DirectoryLayout([entry.key for entry in entries], settings)
    names_columns = (
        settings.image_column
        or any(target.column for target in settings.all_targets)
        or (isinstance(settings.group, str) and settings.group != SUBFOLDER)
    )
    needs_label_files = bool(names_columns or not layout.has_classes)
    label_files = []
    if not settings.class_level and not all(has_image_suffix(entry.key) for entry in entries):
        from trainshed.modalities.image.readers.label_files import find_label_files  # needs Arrow

        label_files = find_label_files(directory, entries, settings, needs_label_files)
    if label_files and needs_label_files:
        return _open_listed_images(label_files, directory, entries, stamps, settings)

    check_image_settings(settings, has_file_names=True)
    if layout.has_parts and not settings.class_level:
        raise InputError(
            f"The directories {format_truncated_list(layout.classes)} of {settings.source} are "
            "named like parts of one set. Add a CSV manifest of path and label or, if they are "
            "classes, set `class_level`."
        )
    included = [index for index, entry in enumerate(entries) if layout.includes(entry.key)]
    names = [entries[index].key for index in included]
    images = FileImages(
        directory,
        [ImageEntry(entries[i].key, entries[i].key, entries[i].size) for i in included],
        stamps and [stamps[index] for index in included],
        lambda indices: layout.annotate([names[index] for index in indices]),
    )
    images.notes = [*layout.list_findings()]
    for label_file in label_files:
        with suppress(InputError):  # such as a file without a label column
            images.notes += _compare_labels(label_file, layout, directory, entries, settings)
    return images


def _open_listed_images(
    label_files: Sequence["LabelFile"],
    directory: Directory,
    entries: list[StoreEntry],
    stamps: list[int] | None,
    settings: DataSettings,
) -> ImageCollection:
    from trainshed.modalities.image.readers.label_files import list_images

    check_manifest_settings(settings)
    listing = list_images(label_files, directory, lambda: entries, settings)
    listed = {entry.key for entry in listing.entries.values()}
    unlisted = [e.key for e in entries if has_image_suffix(e.key) and e.key not in listed]
    listing.notes += get_ignored_file_findings(unlisted, "images that no label file lists")
    if stamps:
        stamps = listing.compute_stamps(directory)
    return listing.open_images(directory, stamps)


def _compare_labels(
    label_file: "LabelFile",
    layout: DirectoryLayout,
    directory: Directory,
    entries: list[StoreEntry],
    settings: DataSettings,
) -> Iterator[Finding]:
    """Report a label file whose labels do not correspond to the class directories."""
    from trainshed.modalities.image.readers.label_files import list_images

    rows = list_images([label_file], directory, lambda: entries, settings).rows
    pairs = {(name, item.label) for path, item in rows if item and (name := layout.get_class(path))}
    if len(pairs) > len({name for name, _ in pairs}):
        name = label_file.file.name
        yield UNUSED_LABEL_FILE.create_finding(
            f"The classes are the directories {format_truncated_list(layout.classes)}, but {name} "
            "gives different labels to images of one directory.",
            posixpath.basename(name),
        )
