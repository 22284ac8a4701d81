"""An Excel workbook. Its sheet is converted to CSV, so that titles and cells are read alike."""

import csv
import io
import warnings
import zipfile
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import openpyxl

from trainshed.config.reading import ReadingSettings
from trainshed.datasets import limits
from trainshed.datasets.io.archives import CORRUPTION_ERRORS
from trainshed.datasets.io.delimited import normalize_column_name
from trainshed.datasets.io.headers import MAX_TITLE_LINES
from trainshed.modalities.tabular.formats.delimited_text import TextOpener, measure_text, parse_text
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.storage import StoreEntry

CONVERTED_SHEET_KEYS = {"delimiter": ",", "quoted": True, "pad_short_rows": True}


def read_frames(file: TableFile, expected: Collection[str]) -> Iterator[TableFrame]:
    return parse_text(_get_opener(file, expected), file.name, expected, _get_settings(file))


def estimate_shape(file: TableFile, expected: Collection[str]) -> tuple[int, int]:
    return measure_text(_get_opener(file, expected), file.name, expected, _get_settings(file))


def _get_opener(file: TableFile, expected: Collection[str]) -> TextOpener:
    sheet, decimal = file.settings.sheet, file.settings.decimal or "."
    text = _convert_sheet(file.get_local_path(), file.entry, sheet, (*expected,), decimal)
    return partial(io.StringIO, text, newline="")


def _get_settings(file: TableFile) -> ReadingSettings:
    return file.settings.model_copy(update=CONVERTED_SHEET_KEYS)


@lru_cache(maxsize=1)  # a file is sampled, measured and then read
def _convert_sheet(
    path: Path, entry: StoreEntry, name: str | None, expected: tuple[str, ...], decimal: str
) -> str:
    text, width = io.StringIO(), 0
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            limits.check_table_bytes(size, entry.key)
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheet = _select_sheet(workbook, expected, name)
            for row_count, row in enumerate(sheet.iter_rows(values_only=True), 1):
                limits.check_table_shape(row_count, width := max(width, len(row)), entry.key)
                csv.writer(text).writerow(_format_cell(cell, decimal) for cell in row)
                limits.check_table_bytes(text.tell(), entry.key)
        except (*CORRUPTION_ERRORS, KeyError, SyntaxError) as error:
            raise ValueError(
                f"invalid or encrypted workbook ({error}). Save it again as .xlsx or CSV."
            ) from error
    return text.getvalue()


def _select_sheet(workbook: Any, expected: Collection[str], name: str | None) -> Any:
    """Return the sheet `name`, or else the only visible one with the most `expected` columns."""
    names, scores = set(map(normalize_column_name, expected)), {}
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some writers declare a wrong range
        if sheet.title == name:
            return sheet
        rows = sheet.iter_rows(max_row=MAX_TITLE_LINES, values_only=True)
        cells = {normalize_column_name(_format_cell(cell)) for row in rows for cell in row} - {""}
        if cells and sheet.sheet_state == "visible":
            scores[sheet] = len(names & cells)
    best = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if name or len(best) != 1:
        raise ValueError(
            f"set `sheet` to the one with the table: {', '.join(workbook.sheetnames)}."
        )
    return best[0]


def _format_cell(value: Any, decimal: str = ".") -> str:
    if isinstance(value, float):
        # Three decimals could be taken for a thousands group.
        return f"{value}{'0' * (str(value)[-4:-3] == '.')}".replace(".", decimal)
    return "" if value is None else " ".join(str(value).splitlines())
