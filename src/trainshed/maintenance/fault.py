"""A difference between what a project's store or database has and what it should have."""

from collections.abc import Callable
from typing import NamedTuple


class Fault(NamedTuple):
    problem: str
    outcome: str
    """What `repair` achieves; without a `repair`, the consequence of the fault."""
    repair: Callable[[], object] | None = None
