"""The shape and regularisation of one sequence of boosted trees."""

import math
from typing import Self

from pydantic import BaseModel

ROUNDS_PER_EPOCH = 25
"""For trees, a `Phase` counts this many boosting rounds as an epoch."""
HISTOGRAM_CELLS_PER_ROW, MIN_BORDER_COUNT, MIN_DEPTH_LIMIT = 6, 32, 5


class Booster(BaseModel, frozen=True):
    """The fields are CatBoost's parameters of the same names."""

    depth: int
    border_count: int
    """The number of candidate thresholds for each feature."""
    random_strength: float
    """The noise that is added to the scores of candidate splits."""
    l2_leaf_reg: float

    def limit_to_rows(self, row_count: int) -> Self:
        """Lower `border_count`, then `depth`, until a feature's histogram is small for `row_count`.

        It has a cell per threshold and leaf. On a small table most would be empty, and scanning
        them would take most of the time.
        """
        cell_count = HISTOGRAM_CELLS_PER_ROW * row_count
        border_count = min(self.border_count, max(MIN_BORDER_COUNT, cell_count // 2**self.depth))
        depth = min(self.depth, max(MIN_DEPTH_LIMIT, int(math.log2(cell_count / border_count))))
        return self.model_copy(update={"border_count": border_count, "depth": depth})
