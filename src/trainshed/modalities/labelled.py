"""The interface to labelled examples that are read for scoring, without being stored or split."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trainshed.common.finding import Finding
from trainshed.config.data import GroupPattern
from trainshed.datasets.snapshots.example_index import ExampleMatch
from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.datasets.targets import EncodedTarget
from trainshed.problems.model_card import ModelCard


class ModelInputs(NamedTuple):
    values: InputArray
    errors: Sequence[str | None]
    """Per example, why the model cannot read it, or None."""


class LabelledExamples(ABC):
    """Each modality has a subclass. Every array has one row per readable, labelled example."""

    names: list[str]
    target: EncodedTarget
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def read_inputs(self, card: ModelCard) -> ModelInputs:
        """Return the examples in the form that `card` declares."""

    @abstractmethod
    def read_column(self, column: str | GroupPattern) -> np.ndarray:
        """Return the text of a column, or of any `group` value; raise `InputError` if absent."""

    @abstractmethod
    def find_duplicate_sets(self, card: ModelCard) -> np.ndarray:
        """Return an id per example that its duplicates share, int (example_count,)."""

    @abstractmethod
    def match_examples(self, card: ModelCard, snapshot: Any) -> ExampleMatch | None:
        """Match these examples to their duplicates in `snapshot`; None if that is undecidable."""

    @abstractmethod
    def find_shared_groups(
        self, group: str | GroupPattern, snapshot: Any, mask: np.ndarray
    ) -> np.ndarray:
        """Return a bool mask of the examples whose `group` occurs in `snapshot[mask]`."""
