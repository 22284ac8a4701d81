"""Plain-text tables for terminals and task logs."""

from collections.abc import Sequence


def align_columns(rows: Sequence[Sequence[object]]) -> list[str]:
    """Return one line per row, with cells left-aligned in columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
