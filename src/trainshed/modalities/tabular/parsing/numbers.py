"""Parse numeric cells with any common decimal separator, thousands separator or missing marker."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.modalities.tabular.parsing import text

MISSING_NUMBER_TOKENS = {
    *("", "?", "-", "--", "–", "—", ".", "none", "nil", "missing", "unknown", "n.a.", "nat"),
    *("#div/0!", "#value!", "#num!", "#null!", "inf", "+inf", "-inf", "infinity", "-infinity"),
    *(each.lower() for each in text.MISSING_TOKENS),
}
COMMON_MISSING_TOKENS = pa.array(sorted({*MISSING_NUMBER_TOKENS, *text.MISSING_TOKENS, "None"}))
NORMALIZATION_RULES = (
    ("^true$", "1"),
    ("^false$", "0"),
    ("−", "-"),
    (r"^([(+-]?)\p{Sc}\pZ?|\pZ?\p{Sc}$|\pZ?%$", r"\1"),
    (r"^\((\d[^()]*)\)$", r"-\1"),
)
SPACED_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2}([\pZ'\x{2019}]\d{3})+([.,]\d+)?$"
NUMBER_PATTERNS = {
    ".": r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?$",
    ",": r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$",
}
THOUSANDS_SEPARATORS = {".": ",", ",": "."}
SAMPLED_CELLS = 20_000


class ParsedNumbers(NamedTuple):
    values: np.ndarray
    """float32 by default, shape (row_count,); NaN for missing, non-numeric and ambiguous cells."""
    non_numeric: np.ndarray
    ambiguous: np.ndarray
    """Bool mask of cells such as 1,234 whose separator may mark decimals or thousands."""

    @classmethod
    def from_array(cls, numbers: pa.Array | np.ndarray, dtype: type = np.float32) -> Self:
        with np.errstate(over="ignore"):
            values = np.asarray(numbers).astype(dtype) + np.float32(0)  # adding 0 normalizes -0.0
        values[~np.isfinite(values)] = np.nan
        return cls(values, *np.zeros((2, len(values)), bool))


class NumberFormat(NamedTuple):
    """The number format inferred for a whole file."""

    decimal_separator: str | None
    """"." or "," if the file's numbers imply exactly one; otherwise None."""
    assume_decimal_point: bool
    """Whether to read 1.234 as a decimal, because nothing suggests decimal commas."""
    is_declared: bool = False
    """Whether `decimal_separator` is the project's `decimal`, which no cell overrides."""

    @classmethod
    def from_columns(cls, columns: Sequence[pa.Array], semicolon_delimited: bool) -> Self:
        """Infer the format from those `columns` whose leading cells are all numeric or missing."""
        row_count = SAMPLED_CELLS // max(1, len(columns))
        sample = pa.concat_arrays(
            [pa.array([], pa.string()), *(column[:row_count] for column in columns)]
        )
        matches = _match_number_patterns(_normalize_number_text(sample))
        column_ids = np.repeat(
            np.arange(len(columns)), [min(row_count, len(column)) for column in columns]
        )
        non_numeric = ~(_is_missing(sample) | matches["."] | matches[","])
        separators = _detect_decimal_separators(
            {m: mask[~np.isin(column_ids, column_ids[non_numeric])] for m, mask in matches.items()}
        )
        return cls(
            separators[0] if len(separators) == 1 else None,
            not semicolon_delimited and "," not in separators,
        )


def parse_numbers(
    cells: pa.Array, number_format: NumberFormat, dtype: type = np.float32
) -> ParsedNumbers:
    """Parse string `cells`; each array of the result has shape (len(cells),)."""
    with suppress(pa.ArrowInvalid):
        # Fail early: Arrow rejects long text columns slowly.
        _parse_simple_numbers(cells[:100], number_format)
        if (numbers := _parse_simple_numbers(cells, number_format)) is not None:
            return ParsedNumbers.from_array(numbers, dtype)
    encoded = cells.dictionary_encode()
    parsed = _parse_formatted_numbers(encoded.dictionary, number_format, dtype)
    return ParsedNumbers(*(field[encoded.indices.to_numpy()] for field in parsed))


def describe_invalid_number(column: str, cell: str, ambiguous: bool) -> str:
    """Return the error message for a non-numeric or ambiguous `cell`, without a final period."""
    if ambiguous:
        return (
            f"{cell!r} in the column {column!r} has an ambiguous decimal or thousands separator. "
            "Set `decimal` to '.' or ','"
        )
    return f"{cell[:60]!r} in the column {column!r} is not a number"


def _parse_simple_numbers(cells: pa.Array, number_format: NumberFormat) -> pa.Array | None:
    """Parse cells that have only digits and the file's decimal separator (the fast path)."""
    points_are_decimal = number_format.decimal_separator == "." or (
        number_format.assume_decimal_point and not number_format.is_declared
    )
    if not points_are_decimal and pc.match_substring(cells, ".").true_count:
        return None
    if (missing := pc.is_in(cells, COMMON_MISSING_TOKENS)).true_count:
        cells = pc.if_else(missing, None, cells)
    if number_format.decimal_separator == ",":
        cells = pc.replace_substring(cells, ",", ".")
    return cells.cast(pa.float64())


def _parse_formatted_numbers(
    cells: pa.Array, number_format: NumberFormat, dtype: type
) -> ParsedNumbers:
    lower = pc.utf8_lower(cells)
    normalized = _normalize_number_text(lower)
    matches = _match_number_patterns(normalized)
    separator = number_format.decimal_separator
    if number_format.is_declared:
        matches[THOUSANDS_SEPARATORS[str(separator)]] = np.zeros(len(cells), bool)
    if separators := _detect_decimal_separators(matches):
        separator = separators[0] if len(separators) == 1 else None

    parsed = {}
    for decimal, thousands in THOUSANDS_SEPARATORS.items():
        plain_text = pc.replace_substring(
            pc.replace_substring(normalized, thousands, ""), decimal, "."
        )
        valid_text = pc.if_else(pa.array(matches[decimal]), plain_text, None)
        parsed[decimal] = valid_text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    differs = matches["."] & matches[","] & (parsed["."] != parsed[","])
    values = np.where(matches["."] & ~(differs & (separator == ",")), parsed["."], parsed[","])
    ambiguous = differs & (separator is None)
    if number_format.assume_decimal_point and not separators:
        ambiguous &= np.asarray(pc.match_substring(normalized, ","))
    values[ambiguous] = np.nan
    values[np.asarray(pc.ends_with(lower, "%"))] /= 100
    return ParsedNumbers(
        ParsedNumbers.from_array(values, dtype).values,
        ~(_is_missing(cells) | matches["."] | matches[","]),
        ambiguous,
    )


def _is_missing(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array(sorted(MISSING_NUMBER_TOKENS))))


def _normalize_number_text(cells: pa.Array) -> pa.Array:
    """Remove currency signs, percent signs, and spaces or apostrophes between thousands."""
    for pattern, replacement in NORMALIZATION_RULES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    joined = pc.replace_substring_regex(cells, r"[\pZ'\x{2019}]", "")
    return pc.if_else(pc.match_substring_regex(cells, SPACED_THOUSANDS_PATTERN), joined, cells)


def _match_number_patterns(cells: pa.Array) -> dict[str, np.ndarray]:
    """Return, per decimal separator, a bool mask of the cells that are valid numbers with it."""
    return {
        separator: np.asarray(pc.match_substring_regex(cells, pattern))
        for separator, pattern in NUMBER_PATTERNS.items()
    }


def _detect_decimal_separators(matches: dict[str, np.ndarray]) -> list[str]:
    return [
        decimal
        for decimal, thousands in THOUSANDS_SEPARATORS.items()
        if (matches[decimal] & ~matches[thousands]).any()
    ]
