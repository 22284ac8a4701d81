"""CVAT for images 1.1: `annotations.xml`, whose tags are the labels."""

from xml.etree import ElementTree

from trainshed.config.data import DataSettings
from trainshed.datasets.labels import SPLITS, UNASSIGNED, parse_split_name
from trainshed.modalities.image.readers.label_format import IMAGE_COLUMN, LabelFormat, create_frame
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame


def read_annotations(file: TableFile, settings: DataSettings) -> TableFrame | None:
    with file.get_local_path().open("rb") as stream:
        if b"<annotations" not in stream.read(4096):
            return None
    try:  # Expat limits entity expansion, and ElementTree resolves no external entity
        root = ElementTree.parse(file.get_local_path()).getroot()
    except ElementTree.ParseError as error:
        raise ValueError(f"invalid XML ({error}). Export it again.") from error
    records = []
    for image in root.iterfind("image"):
        # A project's export has a directory for each subset below `images/`.
        subset, tags = image.get("subset", ""), image.findall("tag")
        attributes = [item for tag in tags for item in tag.iterfind("attribute")]
        split = parse_split_name(subset)
        records.append(
            {item.get("name", ""): item.text for item in attributes}
            | {
                IMAGE_COLUMN: f"images/{subset}/{image.get('name')}",
                "label": [tag.get("label") for tag in tags],
                "split": SPLITS[split] if split != UNASSIGNED else "",
            }
        )
    if root.find("image/tag") is None and any(
        root.find(path) is not None for path in ("image/*", "track")
    ):
        raise ValueError(
            "it has no tags, and boxes, polygons and tracks are not labels of whole images. "
            "Annotate with tags, and export as CVAT for images."
        )
    return create_frame(file, records, settings) if records else None


CVAT = LabelFormat(
    name="CVAT", order=10, suffixes=(".xml",), read=read_annotations, matches_base_names=True
)
