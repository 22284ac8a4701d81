"""Parse text cells as categories or labels."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from trainshed.datasets.io.files import normalize_unicode
from trainshed.datasets.labels import MISSING_TOKENS
from trainshed.datasets.targets import INTEGER_PATTERN, normalise_integer
from trainshed.modalities.tabular.values import Categorical

MIDNIGHT_SUFFIX = " 00:00:00"


def normalize_text(text: str) -> str:
    """Normalize Unicode composition and whitespace, and remove BOM and NUL characters."""
    return " ".join(normalize_unicode(text).replace("\ufeff", "").replace("\0", "").split())


def parse_categories(cells: pa.Array) -> Categorical:
    """Normalize each cell independently of the others, so prediction gives the same result."""
    return _map_categories(encode_dictionary(cells), _normalize_category)


def parse_labels(cells: pa.Array) -> Categorical:
    """Keep labels as written, but unify 7 and 7.0 in integer columns, and the case of booleans."""
    encoded = _map_categories(encode_dictionary(cells), normalize_text)
    if all(INTEGER_PATTERN.fullmatch(value) for value in encoded.categories if value):
        return _map_categories(encoded, normalise_integer)
    if {value.lower() for value in encoded.categories} <= {
        "true",
        "false",
        "",
    }:  # case varies by file
        spellings = {value.lower(): value for value in sorted(encoded.categories)}
        return _map_categories(encoded, lambda text: spellings[text.lower()])
    return encoded


def _normalize_category(text: str) -> str:
    return (
        ""
        if text in MISSING_TOKENS
        else normalise_integer(normalize_text(text)).removesuffix(MIDNIGHT_SUFFIX)
    )


def encode_dictionary(cells: pa.Array) -> Categorical:
    encoded = cells.dictionary_encode()
    return Categorical(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())


def _map_categories(encoded: Categorical, transform: Callable[[str], str]) -> Categorical:
    code_by_value: dict[str, int] = {}
    new_codes = [
        code_by_value.setdefault(transform(value), len(code_by_value))
        for value in encoded.categories
    ]
    return Categorical(list(code_by_value), np.array(new_codes, np.int32)[encoded.codes])
