"""A file that lists images and their labels: a table, or a labelling tool's export."""

import re
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.finding_kinds.reading import IMAGE_NAME_COLUMN
from trainshed.datasets import limits
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.datasets.io.files import Directory, LocalDirectory, has_image_suffix
from trainshed.datasets.io.locations import check_location_allowed
from trainshed.modalities.image.source import ImageSource, check_manifest_settings
from trainshed.modalities.source import (
    Source,
    SourceLocation,
    compute_source_digest,
    compute_version_stamp,
)
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.sources.table_files import find_table_source

if TYPE_CHECKING:
    from trainshed.modalities.image.readers.label_files import LabelFile
    from trainshed.modalities.tabular.parsing.frame import TableFrame

EXPORT_SUFFIXES = (".json", ".jsonl", ".xml")
NEIGHBOUR_SAMPLE_SIZE = 5_000
"""How many files near a table with features are compared with its ids."""


def resolve_manifest(location: SourceLocation) -> ImageSource | None:
    """Tell a manifest from a table by its content. An unchanged table is not downloaded."""
    table, settings = find_table_source(location), location.settings
    if entry := location.match_file(*EXPORT_SUFFIXES):
        file = TableFile(entry.key, location.directory, entry, settings)
    elif table and table.digest != location.previous_digest:
        file = table.files[0]
    else:
        return None
    from trainshed.modalities.image.readers import label_files  # Arrow is slow to import

    limits.check_table_bytes(file.entry.size, file.location)
    label_file = None
    if table:
        frame = label_files.read_first_rows(file, settings)
        column = _find_manifest_column(frame, file, location)
    if not table or column:
        label_file = label_files.read_export(file, settings)
    if table and column and not label_file:
        label_file = label_files.read_manifest_file(file, column, settings)
    if label_file and location.file is None:
        raise InputError(
            f"{file.location} is a manifest of images. Point `data` at that file alone "
            "or, to train on its other columns, add its column of paths to `ignore`."
        )
    return _create_manifest_source(label_file, location) if label_file else None


MANIFEST = Source(
    name="manifest",
    modality="image",
    description="a CSV manifest or a labelling tool's export",
    order=10,
    resolve=resolve_manifest,
)


def _find_manifest_column(
    frame: "TableFrame", file: TableFile, location: SourceLocation
) -> str | None:
    """Return the column of images; None, possibly with a finding, if `frame` is a table."""
    from trainshed.modalities.image.readers.label_files import find_image_column, list_text_samples
    from trainshed.modalities.image.readers.manifest import PATH_COLUMNS
    from trainshed.modalities.tabular.parsing.given_splits import is_split_column_name

    settings = location.settings
    samples = list_text_samples(frame, settings)
    if settings.image_column:
        return next(iter(samples))
    for name in filter(None, map(frame.find_column, PATH_COLUMNS)):
        cells = samples.get(name, [])
        if any(map(has_image_suffix, cells)) or any(_is_image(c, file, location) for c in cells):
            return name
    reserved = [settings.splits.column if settings.splits else None, settings.time_column, "group"]
    reserved += [target.column for target in settings.all_targets]
    unused = {name for name in samples if not is_split_column_name(name)}
    unused -= set(map(frame.find_column, filter(None, reserved)))
    has_features = len(unused) > 1 and bool(settings.all_targets[0].column)
    named = [name for name, cells in samples.items() if cells and all(map(has_image_suffix, cells))]
    if named and not has_features:
        return named[0]
    if not any(map(_may_be_ids, samples.values())):
        return None
    paths: list[str] = []
    with suppress(InputError):  # a table's neighbours need not be readable
        check_location_allowed(file.directory.location, location.allowed_locations)
        limit = NEIGHBOUR_SAMPLE_SIZE if has_features and not named else limits.MAX_FILES
        paths += (entry.key for entry in islice(file.directory.list_entries(), limit))
    paths = list(filter(has_image_suffix, paths))
    column = find_image_column(frame, paths, settings) if paths else None
    is_table = location.previous_modality == "tabular" or location.file is None
    if column and (not has_features or (column in named and not is_table)):
        return column
    if column := column or next(iter(named), None):
        message = f"The column {column!r} names images, but the model sees only the other columns."
        location.notes.append(IMAGE_NAME_COLUMN.create_finding(message, column))
    return None


def _may_be_ids(cells: list[str]) -> bool:
    has_fractions = any(re.fullmatch(r"-?\d*\.\d+", cell) for cell in cells)
    return len(set(cells)) > len(cells) / 4 and not has_fractions


def _is_image(cell: str, file: TableFile, location: SourceLocation) -> bool:
    """Return whether `cell` is the path of an image that lacks a suffix."""
    from trainshed.modalities.image.pillow_io import open_image
    from trainshed.modalities.image.readers.image_names import is_outside_directory
    from trainshed.modalities.image.readers.manifest import normalize_path

    path = normalize_path(cell, file.directory.location)
    with suppress(UnreadableImageError, TrainshedError, ValueError):  # it may not be a valid path
        allowed_locations = location.allowed_locations if location.file else []
        check_location_allowed(file.directory.location, allowed_locations)
        directory = _confine_directory(file.directory)
        return not is_outside_directory(path) and bool(open_image(directory.read_bytes(path)))
    return False


def _confine_directory(directory: Directory) -> Directory:
    """Restrict reads to `directory`, so that a manifest's symlinks cannot escape it either."""
    is_local = isinstance(directory, LocalDirectory)
    return LocalDirectory(directory.location, [directory.location]) if is_local else directory


def _create_manifest_source(label_file: "LabelFile", location: SourceLocation) -> ImageSource:
    from trainshed.modalities.image.readers.label_files import list_images

    settings, directory = location.settings, _confine_directory(location.directory)
    check_location_allowed(directory.location, location.allowed_locations)
    check_manifest_settings(settings)
    listing = list_images(
        [label_file], directory, lambda: location.entries, settings, location.requires_labels
    )
    stamps = listing.compute_stamps(directory)
    file_stamp = compute_version_stamp(directory, label_file.file.entry)
    return ImageSource(
        location.file_location,
        compute_source_digest([file_stamp, *stamps], settings),
        lambda _: listing.open_images(directory, stamps),
    )
