"""Protection against spreadsheet formula injection in CSV output."""

import re

FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if it parses as a formula. Numbers (-1) are unchanged."""
    if FORMULA_START.match(cell) and not PLAIN_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
