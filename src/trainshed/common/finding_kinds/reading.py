"""Kinds of findings about how a source's files and directories were read."""

from trainshed.common.finding import FindingKind

SHORT_ROWS = FindingKind(
    "short_rows", "Add the missing cells or, if they are the last ones, set `pad_short_rows: true`."
)
TOTALS_ROW = FindingKind("totals_row", "If it is an example, move it above the last row.")
MISSING_HEADER = FindingKind("missing_header", "If so, list the names in `column_names`.")
UNLABELLED_SPLIT = FindingKind("unlabelled_split", "Label it, or pass it to `trainshed predict`.")
POSSIBLE_SPLIT_COLUMN = FindingKind(
    "possible_split_column",
    "If it does, declare it in `splits`; otherwise add it to `keep`.",
    blocks_promotion=True,
)
IMAGE_NAME_COLUMN = FindingKind(
    "image_name_column",
    "To train on the images, set it as `image_column`; otherwise add it to `ignore`.",
)
EXCLUDED_DIRECTORY = FindingKind(
    "excluded_directory", "To use these images, state the layout with `class_level`."
)
AMBIGUOUS_LAYOUT = FindingKind(
    "ambiguous_layout",
    "Set `class_level` to the depth of the class directories, or point `data` at their parent.",
    blocks_promotion=True,
)
UNUSED_LABEL_FILE = FindingKind(
    "unused_label_file",
    "To use its labels, point `data` at it; otherwise set `class_level`.",
    blocks_promotion=True,
)
NAME_ENCODING = FindingKind("name_encoding", "Set `encoding`, such as cp437, cp932 or cp949.")
