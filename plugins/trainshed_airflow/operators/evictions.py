"""Limit on the replacement of evicted pods."""

from dataclasses import dataclass
from typing import Self

MAX_CONSECUTIVE_EVICTIONS = 10


@dataclass(frozen=True)
class EvictionCounter:
    """Count evictions since the job last reached a new epoch.

    A job that makes progress never reaches the limit. The field names are serialized in the trigger
    arguments of deferred tasks.
    """

    in_a_row: int = 0
    furthest_epoch: int = 0

    def record_eviction(self, epoch: int) -> Self:
        """Return the counter after an eviction at `epoch`.

        `epoch` can decrease, because a new pod resumes from the last checkpoint.
        """
        if epoch > self.furthest_epoch:
            return type(self)(0, epoch)
        return type(self)(self.in_a_row + 1, self.furthest_epoch)

    @property
    def limit_reached(self) -> bool:
        return self.in_a_row >= MAX_CONSECUTIVE_EVICTIONS
