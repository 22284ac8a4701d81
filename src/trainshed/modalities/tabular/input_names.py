"""Convert column names to model input names, which export formats restrict to identifiers."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

RESERVED_NAME_PATTERN = re.compile(
    r"(logits|calibrate|probabilities|encoder|members|own_model|get_item|cast|concatenate|subtract"
    r"|multiply|maximum|log|output|self)(_\d+)?"
)
"""Names of a saved model's other top-level layers and operations, which inputs must not reuse."""


def get_model_input_names(columns: Sequence[str]) -> list[str]:
    """Return a unique identifier per column: `Length (mm)` becomes `Length_mm`.

    Colliding and reserved names get the column's position as a suffix.
    """
    stems = [_sanitize_name(name) for name in columns]
    stem_counts = Counter(stem.lower() for stem in stems)
    return [
        stem
        if stem_counts[stem.lower()] == 1 and _is_name_available(stem)
        else f"{stem}__{position}"
        for position, stem in enumerate(stems, 1)
    ]


def _is_name_available(stem: str) -> bool:
    """Exclude reserved names, and Python keywords: SavedModel inputs are keyword arguments."""
    return not RESERVED_NAME_PATTERN.fullmatch(stem) and not keyword.iskeyword(stem.lower())


def _sanitize_name(name: str) -> str:
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = "_".join(re.findall("[A-Za-z0-9]+", ascii_name))
    return stem if stem[:1].isalpha() else f"column_{stem}".rstrip("_")
