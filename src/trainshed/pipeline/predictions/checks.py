"""The checks of a prediction run, which combine the results of its shards."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from sqlalchemy import Connection, delete, insert

from trainshed.common.finding import Finding
from trainshed.common.finding_kinds import prediction as kinds
from trainshed.database.tables import drift_checks, feature_checks, review_counts
from trainshed.inference.drift import create_drift_findings, summarise_drift
from trainshed.inference.review import LOW_CONFIDENCE, OUT_OF_DISTRIBUTION
from trainshed.monitoring.input_drift import detect_input_drift
from trainshed.monitoring.reference import read_reference
from trainshed.pipeline.attempts import Attempt
from trainshed.problems.evidence import DriftResult
from trainshed.problems.problem_type import PROBLEM_TYPES
from trainshed.registry.champions import fetch_model_file
from trainshed.registry.policy import read_held_out_predictions
from trainshed.registry.versions import ModelVersion


class PredictionChecks:
    def __init__(
        self, attempt: Attempt, version: ModelVersion, shards: Sequence[Mapping[str, Any]]
    ) -> None:
        """`shards` are the results of the predict jobs."""
        self._attempt, self._version, self._shards = attempt, version, shards
        self._problem_type = PROBLEM_TYPES[version.card.problem_type]
        profile_class: Any = self._problem_type.drift_profile_class
        self._profile: Any = reduce(add, (profile_class(**shard["profile"]) for shard in shards))
        self.input_count: int = sum(shard["inputs"] for shard in shards)
        self.readable_count: int = self._profile.example_count
        self.first_error = next(filter(None, (shard["fault"] for shard in shards)), None)
        self._reference = read_reference(fetch_model_file(attempt.context, version), version.card)
        self._test = read_held_out_predictions(attempt.context.store, version, "test")

    def record_results(self, connection: Connection) -> DriftResult:
        """Record the findings, the review counts and the drift check, and return the last."""
        run_id, reference = self._attempt.run_id, self._reference
        histograms = np.sum([shard["histograms"] for shard in self._shards], axis=0)
        features = detect_input_drift(reference, histograms) if reference else []
        output_drift = self._detect_output_drift()
        findings = self._attempt.record_findings(
            [*create_drift_findings(features, output_drift), *self._create_other_findings()],
            connection,
        )
        drift_findings = [item for item in findings if item.kind == kinds.DRIFT.name]
        result = summarise_drift(drift_findings, output_drift)
        counts = sum((Counter(shard["review"]) for shard in self._shards), Counter[str]())
        has_threshold = self._version.card.min_confidence is not None
        unreadable_count = self.input_count - self.readable_count
        rows_by_table = {
            drift_checks: [
                {"inputs": self.input_count, "unreadable": unreadable_count, **result.model_dump()}
            ],
            review_counts: [
                {
                    LOW_CONFIDENCE: counts[LOW_CONFIDENCE] if has_threshold else None,
                    OUT_OF_DISTRIBUTION: counts[OUT_OF_DISTRIBUTION] if reference else None,
                }
            ],
            feature_checks: [
                {"position": index, **item._asdict()} for index, item in enumerate(features)
            ],
        }
        for table, rows in rows_by_table.items():
            connection.execute(delete(table).where(table.c.run == run_id))
            if rows:
                connection.execute(insert(table).values(run=run_id), rows)
        return result

    def _detect_output_drift(self) -> DriftResult:
        if not self._test:
            reason = f"Version {self._version.number} has no test predictions to compare with."
            return DriftResult(raised=False, reason=reason, figures={})
        rule = self._version.card.targets[0]
        reference = self._problem_type.build_drift_reference(rule, self._test)
        return self._problem_type.detect_drift(reference, self._profile)

    def _create_other_findings(self) -> list[Finding]:
        findings = []
        if unreadable_count := self.input_count - self.readable_count:
            message = f"{unreadable_count:,} inputs could not be read, such as {self.first_error}"
            findings.append(kinds.UNREADABLE_INPUTS.create_finding(f"{message.rstrip('.')}."))
        store, number = self._attempt.context.store, self._version.number
        if not (self._test and read_held_out_predictions(store, self._version, "validation")):
            message = (
                f"Version {number} lacks its validation or test predictions, so confidence was not "
                "fully checked for drift or for `review`."
            )
            findings.append(kinds.DRIFT_NOT_CHECKED.create_finding(message))
        if not self._reference:
            message = (
                f"Version {number} has no statistics of its training inputs, so no "
                "input is marked `out_of_distribution` and only predictions are checked for drift."
            )
            findings.append(kinds.NO_INPUT_REFERENCE.create_finding(message))
        return findings
