"""Label Studio's JSON, JSON-MIN, CSV and TSV exports of image choices."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc

from trainshed.config.data import DataSettings
from trainshed.datasets.io.delimited import normalize_column_name
from trainshed.datasets.io.files import has_image_suffix
from trainshed.modalities.image.readers.label_format import IMAGE_COLUMN, LabelFormat, create_frame
from trainshed.modalities.image.readers.manifest import LABEL_COLUMNS
from trainshed.modalities.tabular.formats.delimited_text import open_text
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.sheets import read_frames, read_full_frame

FLAT_EXPORT_COLUMNS = {"annotation_id", "annotator"}
# The times are those of labelling, and must not order the splits.
METADATA_COLUMNS = {
    *FLAT_EXPORT_COLUMNS,
    "id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
}

Record = dict[str, Any]


def read_json_export(file: TableFile, settings: DataSettings) -> TableFrame | None:
    with open_text(file) as stream:
        head = stream.read(2**20)
        if not head.lstrip().startswith("[") or not re.search('"(data|annotator)"', head):
            return None
        tasks = json.loads(head + stream.read())
    if not all(isinstance(task, dict) for task in tasks):
        return None
    if any(task.keys() >= FLAT_EXPORT_COLUMNS for task in tasks):
        return _create_manifest(file, list(map(_convert_flat_record, tasks)), [], settings)
    if not all(isinstance(task.get("data"), dict) for task in tasks):
        return None
    try:
        choices_by_task = list(map(_list_choices, tasks))
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"a task is malformed ({error!r}). Export it again.") from error
    controls = {name: list[str]() for items in choices_by_task for item in items for name in item}
    if not controls and any(choices_by_task):
        raise ValueError("no annotation has choices. Label whole images with a Choices control.")
    if len(controls) > 1 and "choice" not in controls and not settings.all_targets[0].column:
        names = (name for task in tasks for name in task["data"] if name not in controls)
        if any(normalize_column_name(name) in LABEL_COLUMNS for name in names):
            raise ValueError(  # otherwise the imported data's label would be used
                f"it has the controls {', '.join(controls)}. Name one with `label`."
            )
    # Imported data may have a key named like a control, which is not an annotator's choice.
    records = [
        task["data"] | choices
        for task, items in zip(tasks, choices_by_task, strict=True)
        for choices in [controls | item for item in items] or [dict.fromkeys(controls)]
    ]
    return _create_manifest(file, records, list(controls), settings)


def read_csv_export(file: TableFile, settings: DataSettings) -> TableFrame | None:
    *_, frame = islice(read_frames(file, FLAT_EXPORT_COLUMNS), 2)
    has_choices = any(pc.starts_with(c, '{"choices"').true_count for c in frame.columns.values())
    if not (has_choices or frame.columns.keys() >= FLAT_EXPORT_COLUMNS):
        return None
    records = pa.table(read_full_frame(file, FLAT_EXPORT_COLUMNS).columns).to_pylist()
    return _create_manifest(file, list(map(_convert_flat_record, records)), [], settings)


def _list_choices(task: Record) -> list[Record]:
    """Return each annotation's choices, or only the ground truth's. Predictions are not labels."""
    annotations = [item for item in task.get("annotations", ()) if not item.get("was_cancelled")]
    return [
        {
            result.get("from_name", "label"): result["value"]["choices"]
            for result in annotation["result"]
            if result.get("type") == "choices" and "x" not in result["value"]  # not of a region
        }
        for annotation in [item for item in annotations if item.get("ground_truth")] or annotations
    ]


def _convert_flat_record(record: Record) -> Record:
    def convert_value(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(('{"choices"', '[{"')):
            value = json.loads(value)
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            return None  # regions
        return value.get("choices") if isinstance(value, dict) else value

    return {key: convert_value(item) for key, item in record.items() if key not in METADATA_COLUMNS}


def _create_manifest(
    file: TableFile, records: list[Record], controls: Sequence[str], settings: DataSettings
) -> TableFrame | None:
    """`controls` are the names that hold labels; a flat export does not tell them from data."""
    names = list(dict.fromkeys(name for record in records for name in record))
    image_name = settings.image_column or next(
        (name for name in names if any(_get_image_path(r.get(name)) for r in records[:100])), None
    )
    if image_name not in names:
        return None
    controls = controls or [name for name in names if name != image_name]
    for record in records:
        url = record.pop(image_name, "")
        record[IMAGE_COLUMN] = _get_image_path(url) or url
        if not settings.all_targets[0].column and (len(controls) == 1 or "choice" in controls):
            record["label"] = record.pop(controls[0] if len(controls) == 1 else "choice", None)
    return create_frame(file, records, settings)


def _get_image_path(url: object) -> str | None:
    """Return the path in `/data/upload/1/a.jpg`, `/data/local-files/?d=a.jpg` or a cloud URL."""
    parts = urlsplit(url if isinstance(url, str) else "")
    path = parse_qs(parts.query).get("d", [unquote(parts.path)])[0]
    return path.lstrip("/") if has_image_suffix(path) else None


LABEL_STUDIO_JSON = LabelFormat(
    name="Label Studio JSON",
    order=20,
    suffixes=(".json",),
    read=read_json_export,
    matches_base_names=True,
)
LABEL_STUDIO_CSV = LabelFormat(
    name="Label Studio CSV",
    order=21,
    suffixes=(".csv", ".tsv"),
    read=read_csv_export,
    matches_base_names=True,
)
