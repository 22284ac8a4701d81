"""Model metadata, stored as `trainshed.json` inside the `.keras` archive."""

import operator
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from trainshed.datasets.schema import InputSchema, get_target_slices

MODEL_CARD_FILENAME = "trainshed.json"


class IntervalRule(BaseModel, frozen=True):
    """A prediction interval is value ± numpy.interp(value, values, radii)."""

    coverage: float
    values: tuple[float, ...]
    radii: tuple[float, ...]


class DecisionRule(BaseModel, frozen=True):
    """What turns a target's outputs into predictions. A problem type sets only its own fields."""

    classes: tuple[str, ...]
    """The names of the outputs."""
    decision_weights: tuple[float, ...] = Field(default=(), exclude_if=operator.not_)
    thresholds: tuple[float, ...] = Field(default=(), exclude_if=operator.not_)
    """The probability from which each label applies."""
    interval: IntervalRule | None = Field(default=None, exclude_if=operator.not_)


POLICY_FIELDS = (*DecisionRule.model_fields, "min_confidence", "id_column")
"""The fields of a card that a project's policy may change. A manifest's values take precedence."""


class TargetRule(DecisionRule, frozen=True):
    name: str

    def predict_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return argmax(decision_weights × probabilities): (n, class_count) to int (n,)."""
        return np.argmax(probabilities * np.asarray(self.decision_weights), axis=1)


class ModelCard(DecisionRule, InputSchema, frozen=True):
    """The model maps raw 0-255 pixels, or a table's columns, to each target's outputs.

    The inherited rule is the first target's.
    """

    format: Literal[1] = 1
    problem_type: str = "classification"
    target: str = "label"
    further_targets: tuple[TargetRule, ...] = ()
    min_confidence: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """A lower confidence in the first target is marked for review. Set by `apply_policy`."""

    @classmethod
    def from_rules(cls, rules: Sequence[TargetRule], **fields: Any) -> Self:
        first, *further = rules
        return cls(
            target=first.name,
            further_targets=tuple(further),
            **first.model_dump(exclude={"name"}),
            **fields,
        )

    def with_first_rule(self, rule: TargetRule) -> Self:
        fields = {name: getattr(rule, name) for name in DecisionRule.model_fields}
        return self.model_copy(update=fields)

    @property
    def targets(self) -> tuple[TargetRule, ...]:
        fields = {name: getattr(self, name) for name in DecisionRule.model_fields}
        return (TargetRule(name=self.target, **fields), *self.further_targets)

    @property
    def output_count(self) -> int:
        """Total output count over all targets."""
        return sum(len(target.classes) for target in self.targets)

    def get_output_scales(self) -> np.ndarray:
        """Return the unit of each output's tolerances: 1 for a probability. (output_count,)."""
        scales = [max(rule.interval.radii) if rule.interval else 1 for rule in self.targets]
        return np.repeat(scales, [len(rule.classes) for rule in self.targets])

    def split_by_target(self, probabilities: np.ndarray) -> list[np.ndarray]:
        """Split (n, output_count) probabilities into one (n, class_count) view per target."""
        classes = (self.classes, *(target.classes for target in self.further_targets))
        return [probabilities[:, span] for span in get_target_slices(classes)]

    def predict_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the first target's class indices: (n, output_count) to int (n,)."""
        return self.targets[0].predict_classes(probabilities[:, : len(self.classes)])

    def write_to_archive(self, model_file: Path) -> None:
        with zipfile.ZipFile(model_file, "a") as archive:
            archive.writestr(MODEL_CARD_FILENAME, self.model_dump_json())

    @classmethod
    def from_archive(cls, model_file: Path) -> Self:
        with zipfile.ZipFile(model_file) as archive:
            return cls.model_validate_json(archive.read(MODEL_CARD_FILENAME))
