"""Parquet files with a column of encoded images, as Hugging Face's `datasets` writes them."""

import json
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from trainshed.config.data import DataSettings
from trainshed.datasets import limits
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.modalities.image.reader import ImageCollection
from trainshed.modalities.image.source import ImageSource, check_manifest_settings
from trainshed.modalities.source import Source, SourceLocation
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.sources.table_files import find_table_source

if TYPE_CHECKING:
    import pyarrow as pa

    from trainshed.datasets.io.archives import SpooledFiles
    from trainshed.modalities.image.readers.manifest import Manifest

ROWS_PER_BATCH = 64


def resolve_parquet_images(location: SourceLocation) -> ImageSource | None:
    """Tell images from a table by the first row. Unchanged files are not downloaded."""
    table, settings = find_table_source(location), location.settings
    if not table or not all(file.is_parquet for file in table.files):
        return None
    digest = f"{table.digest}-images"
    if table.digest == location.previous_digest or (
        digest != location.previous_digest and not _find_image_column(table.files[0], settings)
    ):
        return None
    check_manifest_settings(settings)

    def open_images(exit_stack: ExitStack) -> ImageCollection:
        from trainshed.datasets.io.archives import SpooledFiles
        from trainshed.modalities.image.readers.label_files import ImageListing
        from trainshed.modalities.image.readers.manifest import ManifestRow, annotate_manifests

        images = SpooledFiles(settings.source, exit_stack)
        manifests = [_extract_images(file, images, settings) for file in table.files]
        listing = ImageListing(entries={entry.key: entry for entry in images.list_entries()})
        if location.requires_labels:
            listing.rows = annotate_manifests(manifests, settings, listing.notes)
        else:
            listing.rows = [ManifestRow(path, None) for item in manifests for path in item.paths]
        return listing.open_images(images, None)

    return ImageSource(settings.source, digest, open_images)


PARQUET_IMAGES = Source(
    name="parquet_images",
    modality="image",
    description="Parquet files of images",
    order=5,
    resolve=resolve_parquet_images,
)


def _find_image_column(file: TableFile, settings: DataSettings) -> str | None:
    from trainshed.modalities.image.pillow_io import open_image
    from trainshed.modalities.tabular.formats.parquet import open_parquet

    with open_parquet(file) as parquet:
        for field in parquet.schema_arrow:
            is_selected = settings.image_column in (None, field.name)
            if "binary" in str(field.type) and is_selected and field.name not in settings.ignore:
                for batch in parquet.iter_batches(ROWS_PER_BATCH, columns=[field.name]):
                    for content in filter(None, map(_get_content, batch.column(0).to_pylist())):
                        with suppress(UnreadableImageError):
                            open_image(content)
                            return field.name
                    break
    return None


def _extract_images(file: TableFile, images: "SpooledFiles", settings: DataSettings) -> "Manifest":
    """Add each row's image to `images` as `FILE:ROW`, and return the other columns."""
    import numpy as np
    import pyarrow as pa

    from trainshed.modalities.image.readers.manifest import Manifest
    from trainshed.modalities.tabular.formats.parquet import open_parquet
    from trainshed.modalities.tabular.parsing.frame import TableFrame

    image_column = _find_image_column(file, settings)
    with open_parquet(file) as parquet:
        if not image_column:
            raise ValueError("it has no column of images. Remove it, or check `image_column`.")
        schema, row_count = parquet.schema_arrow, parquet.metadata.num_rows
        limits.check_file_count(row_count, file.location)
        paths = [f"{file.name}:{row + 1}" for row in range(row_count)]
        batches = parquet.iter_batches(ROWS_PER_BATCH, columns=[image_column])
        cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
        for path, cell in zip(paths, cells, strict=True):
            images.add_content(path, _get_content(cell) or b"")
        table = parquet.read([field.name for field in schema if "binary" not in str(field.type)])
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        columns = {image_column: pa.array(paths, pa.string())} | {
            name: _read_column(table[name].combine_chunks(), features.get(name), settings)
            for name in table.column_names
        }
    return Manifest(TableFrame(file.name, np.arange(row_count) + 1, columns), image_column, paths)


def _get_content(cell: Any) -> bytes | None:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def _read_column(cells: "pa.Array", feature: Any, settings: DataSettings) -> "pa.Array":
    """Replace the indices of a `ClassLabel`, or of a list of them, by names. -1 is no label."""

    from trainshed.modalities.image.readers.label_format import format_cells
    from trainshed.modalities.tabular.formats.parquet import normalize_type

    feature = (feature[0] if isinstance(feature, list) else feature) or {}
    names = dict(enumerate(feature.get("feature", feature).get("names") or ()))
    if not (names or "list" in str(cells.type)):
        return normalize_type(cells)

    def get_name(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(get_name, value))
        return names.get(value) if names else value

    return format_cells(list(map(get_name, cells.to_pylist())), settings)
