"""The histogram bins of one monitored quantity: a table's column or a statistic of an image."""

from collections import Counter
from functools import cached_property
from itertools import repeat
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

MISSING_BIN, UNKNOWN_BIN, FIRST_REGULAR_BIN = range(3)
REGULAR_BIN_COUNT = 10
MAX_CATEGORIES = 50_000
RANGE_MARGIN = 0.25
"""How far a known number may be beyond the observed range, as a fraction of that range."""


class Feature(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    name: str
    kind: Literal["number", "text"]
    edges: tuple[float, ...] = ()
    """The inner edges of a number's regular bins."""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    """A number outside them is unknown."""
    categories: tuple[str, ...] = ()
    """The known texts, most frequent first. The rare ones share the last bin."""
    is_one_sided: bool = False
    """Whether only an increase is drift."""

    @classmethod
    def from_numbers(cls, name: str, values: np.ndarray, **fields: object) -> Self:
        """Bin by the deciles of `values`, with bounds `RANGE_MARGIN` beyond their range."""
        if len(finite := values[np.isfinite(values)]):
            levels = np.linspace(0, 1, REGULAR_BIN_COUNT + 1)
            low, *edges, high = np.quantile(finite, levels, method="lower").tolist()
            margin = RANGE_MARGIN * (high - low)
            fields = {"edges": sorted({*edges}), "bounds": (low - margin, high + margin)} | fields
        return cls.model_validate({"name": name, "kind": "number"} | fields)

    @classmethod
    def from_texts(cls, name: str, values: np.ndarray) -> Self:
        counts = Counter(filter(None, values.tolist())).most_common(MAX_CATEGORIES)
        return cls(name=name, kind="text", categories=tuple(text for text, _ in counts))

    @property
    def bin_count(self) -> int:
        return FIRST_REGULAR_BIN + REGULAR_BIN_COUNT

    def assign_bins(self, values: np.ndarray) -> np.ndarray:
        """Return the bin of each value, int (n,)."""
        if self.kind == "text":
            bins = map(self._bin_by_category.get, values.tolist(), repeat(UNKNOWN_BIN))
            return np.fromiter(bins, np.intp, len(values))
        regular_bins = FIRST_REGULAR_BIN + np.searchsorted(self.edges, values)
        conditions = [np.isnan(values), self.find_unknown(values)]
        return np.select(conditions, [MISSING_BIN, UNKNOWN_BIN], regular_bins)

    def count_bins(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.assign_bins(values), minlength=self.bin_count)

    def find_unknown(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers < self.bounds[0]) | (numbers > self.bounds[1])

    def find_in_bins(self, values: np.ndarray, *, missing: bool, unknown: bool) -> np.ndarray:
        """Return whether each value is in a selected bin. Faster than `assign_bins`."""
        if self.kind == "number":
            values = np.ascontiguousarray(values)
            return (missing & np.isnan(values)) | (unknown & self.find_unknown(values))
        bins = [MISSING_BIN] * missing + [UNKNOWN_BIN] * unknown
        texts, get_bin = values.tolist(), self._bin_by_category.get
        selected = {text for text in set(texts) if get_bin(text, UNKNOWN_BIN) in bins}
        if not selected:
            return np.zeros(len(texts), bool)
        return np.fromiter(map(selected.__contains__, texts), bool, len(texts))

    @cached_property
    def _bin_by_category(self) -> dict[str, int]:
        return {"": MISSING_BIN} | {
            text: min(index, self.bin_count - 1)
            for index, text in enumerate(self.categories, FIRST_REGULAR_BIN)
        }
