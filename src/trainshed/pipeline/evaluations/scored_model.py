"""A stored model with what scoring needs: its card, its test score and the examples it has seen."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from sqlalchemy import Row

from trainshed.common.errors import DamagedFileError, InputError
from trainshed.common.finding import emit_findings
from trainshed.common.finding_kinds.evaluation import OVERLAP_UNKNOWN
from trainshed.datasets.labels import TEST
from trainshed.datasets.snapshots.snapshot import InputArray, Snapshot
from trainshed.evaluation.estimates import estimate_metric
from trainshed.modalities.labelled import LabelledExamples
from trainshed.modalities.registry import MODALITIES
from trainshed.modalities.snapshotting import open_snapshot
from trainshed.pipeline.evaluations.seen_examples import SeenExamples
from trainshed.pipeline.model_records import load_predictions
from trainshed.problems.evidence import Estimate
from trainshed.problems.model_card import ModelCard
from trainshed.problems.policy import reapply_rule
from trainshed.registry.versions import MODEL_FILE, ModelVersion
from trainshed.storage import Store


@dataclass(frozen=True)
class ScoredModel:
    store: Store
    project: str
    version: int | None
    """None for a challenger that has not been judged."""
    prefix: str
    sha256: Mapping[str, str]
    card: ModelCard
    snapshot_id: str
    metric: str

    @classmethod
    def from_version(cls, store: Store, version: ModelVersion) -> Self:
        lineage = version.lineage
        return cls(
            store,
            version.project,
            version.number,
            lineage.folder,
            lineage.sha256,
            version.card,
            lineage.snapshot,
            lineage.settings["metric"],
        )

    @classmethod
    def from_model_row(cls, store: Store, run: Row[Any], model: Row[Any], snapshot_id: str) -> Self:
        """Describe a model of `run` that is not a version yet."""
        card = ModelCard.model_validate(model.card)
        return cls(store, run.project, None, model.id, model.sha256, card, snapshot_id, run.metric)

    @property
    def description(self) -> str:
        return f"version {self.version}" if self.version else "the challenger"

    @cached_property
    def snapshot(self) -> Snapshot:
        return open_snapshot(self.store, self.project, self.snapshot_id)

    @cached_property
    def seen_mask(self) -> np.ndarray:
        """Selects the examples of `snapshot` that the model trained or validated on."""
        return self.imported.mask if self.imported else self.snapshot.example_index.splits != TEST

    @cached_property
    def imported(self) -> SeenExamples | None:
        """None unless the model was imported."""
        try:
            return SeenExamples.load(self.store, self.prefix, self.sha256)
        except DamagedFileError:  # as for an import whose training data is unknown
            mask = np.ones(len(self.snapshot.example_index.splits), bool)
            return SeenExamples(mask, np.empty(0, np.uint64))

    def describe_seen_examples(self) -> str:
        """Return a clause that can follow "the examples that"."""
        verb = "may have seen before its import" if self.imported else "trained or validated on"
        return f"{self.description} {verb}"

    def fetch_file(self) -> Path:
        return self.store.get_verified_path(f"{self.prefix}/{MODEL_FILE}", self.sha256[MODEL_FILE])

    def get_target_index(self, name: str | None) -> int:
        """Return the index of the target `name`; 0 for None."""
        names = [target.name for target in self.card.targets]
        if name and name not in names:
            raise InputError(
                f"The targets of {self.description} are {', '.join(names)}, not {name!r}."
            )
        return names.index(name) if name else 0

    def find_seen_examples(self, examples: LabelledExamples) -> np.ndarray:
        """Return a bool mask of the `examples` that duplicate one of `seen_mask`."""
        if match := examples.match_examples(self.card, self.snapshot):
            is_declared = self._is_declared(examples.read_inputs(self.card).values)
            return np.isin(match.newer, match.older[self.seen_mask]) | is_declared
        message = (
            "The model's columns have so few combinations that new rows repeat training rows, so "
            "no row was left out."
        )
        emit_findings([OVERLAP_UNKNOWN.create_finding(message)])
        return np.zeros(len(examples), bool)

    def estimate_test_score(self, target_index: int = 0) -> Estimate | None:
        """Return the metric on the model's test split, as the gate estimated it, if it is known."""
        try:
            predictions = load_predictions(
                self.store, self.prefix, self.sha256, "test", target_index
            )
        except DamagedFileError:  # `recover` cannot rebuild them
            return None
        if not target_index:  # `card` may include class costs
            predictions = reapply_rule(self.card, predictions)
        test = self.snapshot.get_examples("test")
        is_labelled = np.isin(test.ids, predictions.examples)
        is_unseen = ~self.seen_mask[self.snapshot.example_index.splits == TEST][is_labelled]
        groups = test.groups[is_labelled][is_unseen]
        return estimate_metric(predictions.select_rows(is_unseen), groups, self.metric)

    def get_unseen_test_mask(self, snapshot: Snapshot) -> np.ndarray:
        """Return a bool mask of the test examples of a later `snapshot` that give a fair score."""
        if not self.imported:
            return snapshot.get_unseen_mask(self.snapshot)
        seen_groups = snapshot.find_groups_in(self.snapshot, self.seen_mask)
        is_seen = np.isin(snapshot.get_examples("test").groups, seen_groups)
        return ~is_seen & ~self._is_declared(snapshot.get_model_inputs(self.card, "test"))

    def _is_declared(self, inputs: InputArray) -> np.ndarray:
        """Return a bool mask of the `inputs` that an import declared as training data."""
        if not (self.imported and len(self.imported.keys)):
            return np.zeros(len(inputs), bool)
        return np.isin(compute_all_input_keys(self.card, inputs), self.imported.keys)


def compute_all_input_keys(card: ModelCard, inputs: InputArray) -> np.ndarray:
    """Return `Modality.compute_input_keys` of `inputs`, which may exceed memory."""
    modality = MODALITIES[card.modality]
    starts = range(0, len(inputs), size := modality.scoring_batch_size)
    return np.concatenate([modality.compute_input_keys(card, inputs[i : i + size]) for i in starts])
