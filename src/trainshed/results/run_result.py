"""The result of a run, read from the database and printed by `trainshed run --json`."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field
from sqlalchemy import Row, Table, select

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.finding import Finding
from trainshed.database.context import StorageContext
from trainshed.database.tables import (
    candidates,
    class_scores,
    drift_checks,
    epochs,
    metric_scores,
    models,
    policy_effects,
    review_counts,
    scores,
    steps,
    suggested_inputs,
)
from trainshed.evaluation.measurement import Evaluation, MonitoringOutcome
from trainshed.problems.evidence import PolicyEffect
from trainshed.problems.scores import Scores
from trainshed.registry.versions import MODEL_FILE
from trainshed.results.evaluations import get_run_evaluation, list_production_scores
from trainshed.results.findings import list_run_findings
from trainshed.results.run_request import get_run_row

MAX_PRODUCTION_SCORES = 30


class SnapshotResult(BaseModel):
    id: str
    classes: list[str]
    source: str
    counts: dict[str, int]
    class_counts: dict[str, dict[str, int]]
    skipped: list[dict[str, str]]
    index: str


class EpochResult(BaseModel, from_attributes=True):
    epoch: int
    phase: str | None
    loss: float | None
    accuracy: float | None
    val_loss: float | None
    val_accuracy: float | None
    learning_rate: float | None
    seconds: float | None


class TargetScores(BaseModel):
    """Scores of one target. A split with no labelled example for the target is None."""

    validation: Scores | None = None
    test: Scores | None = None


class CandidateResult(BaseModel):
    name: str
    recipe: str
    settings: dict[str, Any]
    error: str | None = None
    """The reason that the candidate has no model."""
    pruned: bool = False
    """Whether it has no model because it could not win, rather than because it failed."""
    reused: bool = False
    parameters: int | None = None
    bytes: int | None = None
    seconds: float | None = None
    model: str | None = None
    validation: Scores | None = None
    test: Scores | None = None
    further_targets: dict[str, TargetScores] = Field(default={}, exclude_if=operator.not_)
    """Keyed by target name. `validation` and `test` above belong to the first target."""
    epochs: list[EpochResult] = []
    software: dict[str, Any] = {}
    hardware: dict[str, Any] = {}


class GateResult(BaseModel):
    decision: str
    reason: str
    version: int | None = None
    """The version number assigned to the winner."""
    evidence: Any = None


class PredictionResult(BaseModel, from_attributes=True):
    output: str
    version: int
    inputs: int
    unreadable: int
    drift: bool
    reason: str
    low_confidence: int | None = None
    out_of_distribution: int | None = None
    """The counts in the `review` column. None if the version cannot make that check."""
    suggested: int = 0


class RunResult(BaseModel):
    run: str
    project: str
    status: str
    started_at: datetime
    error: str | None = None
    is_input_error: bool = Field(default=False, exclude=True)
    metric: str | None = None
    snapshot: SnapshotResult | None = None
    candidates: list[CandidateResult] = []
    winner: str | None = None
    trade_off: str | None = None
    """What the metric's decision rule costs the winner in another metric."""
    gate: GateResult | None = None
    report: str | None = None
    prediction: PredictionResult | None = None
    policy: PolicyEffect | None = None
    """For the version that predicted, or for the champion after a training run."""
    evaluation: Evaluation | None = Field(default=None, exclude_if=operator.not_)
    """For a training run, the winner's scores on the audit source."""
    monitoring: MonitoringOutcome | None = Field(default=None, exclude_if=operator.not_)
    findings: list[Finding] = []

    def raise_for_error(self) -> Self:
        if self.error:
            raise (InputError if self.is_input_error else TrainshedError)(self.error)
        return self

    def format_lines(self) -> list[str]:
        from trainshed.results.leaderboard import format_run_result  # avoids a circular import

        return format_run_result(self)


class EvaluationResult(Evaluation, frozen=True):
    """What `trainshed evaluate --json` prints."""

    run: str
    project: str
    findings: list[Finding]

    @classmethod
    def from_run(cls, result: RunResult) -> Self:
        assert result.evaluation
        fields = {"run": result.run, "project": result.project, "findings": result.findings}
        return cls.model_validate(dict(result.evaluation) | fields)


def get_run_result(context: StorageContext, run_id: str) -> RunResult:
    def fetch_run_rows(table: Table) -> Sequence[Row[Any]]:
        return context.database.fetch_rows(select(table).where(table.c.run == run_id))

    run = get_run_row(context, run_id)
    jobs = {(row.step, row.part): row for row in fetch_run_rows(steps)}
    result = RunResult(
        run=run_id,
        project=run.project,
        status=run.status,
        started_at=run.started_at,
        error=run.error,
        is_input_error=any(job.final and job.error == run.error for job in jobs.values()),
        metric=run.metric,
        candidates=_get_candidate_results(context, run_id, jobs),
        winner=run.winner,
        evaluation=get_run_evaluation(context.database, run_id),
        findings=list_run_findings(context.database, run_id),
    )
    if run.snapshot:
        snapshot_result = jobs["snapshot", ""].result
        result.snapshot = SnapshotResult(
            **snapshot_result | {"index": context.store.get_url(snapshot_result["index"])}
        )
    if (judge := jobs.get(("judge", ""))) and judge.result:
        result.trade_off = judge.result.get("trade_off")
    if (join := jobs.get(("join", ""))) and join.result:
        production = list_production_scores(context.database, run.project, MAX_PRODUCTION_SCORES)
        result.monitoring = MonitoringOutcome(**join.result, scores=production)
    if run.decision:
        result.gate = GateResult(
            decision=run.decision, reason=run.reason, version=run.version, evidence=run.evidence
        )
    if report := get_run_row(context, run.same_as).report if run.same_as else run.report:
        result.report = context.store.get_url(report)
    if check := context.database.fetch_first(
        select(drift_checks, *review_counts.c["low_confidence", "out_of_distribution"])
        .outerjoin(review_counts, review_counts.c.run == drift_checks.c.run)
        .where(drift_checks.c.run == run_id)
    ):
        result.prediction = PredictionResult(
            **check._asdict(),
            drift=check.raised,
            output=run.request["output"],
            version=run.version,
            suggested=len(fetch_run_rows(suggested_inputs)),
        )
    if effects := fetch_run_rows(policy_effects):
        result.policy = PolicyEffect.model_validate(effects[0])
    return result


def _get_candidate_results(
    context: StorageContext, run_id: str, jobs: dict[tuple[str, str], Row[Any]]
) -> list[CandidateResult]:
    results = []
    query = select(candidates).where(candidates.c.run == run_id).order_by(candidates.c.position)
    for row in context.database.fetch_rows(query):
        if row.model:
            outcome = _get_model_fields(context, run_id, row.model)
        elif (job := jobs.get(("train", row.name))) and job.result:
            prefix = "An earlier run pruned it. " if job.result.get("is_inherited") else ""
            outcome = {"error": prefix + job.result["reason"], "pruned": True}
        else:
            related_jobs = (jobs.get(("train", row.name)), jobs.get(("embed", row.backbone)))
            outcome = {
                "error": next(
                    (job.error for job in related_jobs if job and job.error), "It did not run."
                )
            }
        results.append(
            CandidateResult(name=row.name, recipe=row.recipe, settings=row.settings, **outcome)
        )
    return results


def _get_model_fields(context: StorageContext, run_id: str, model_id: str) -> dict[str, Any]:
    fetch_rows = context.database.fetch_rows
    [model] = fetch_rows(select(models).where(models.c.id == model_id))
    epoch_query = (
        select(epochs)
        .join(
            candidates,
            (candidates.c.run == epochs.c.run) & (candidates.c.name == epochs.c.candidate),
        )
        .where(candidates.c.model == model_id, epochs.c.run == model.run)
        .order_by(epochs.c.epoch)
    )
    per_class: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for row in fetch_rows(select(class_scores).where(class_scores.c.model == model_id)):
        per_class[row.target, row.split][row.name] = row._asdict()
    values: dict[tuple[str, str], dict[str, float | None]] = defaultdict(dict)
    for row in fetch_rows(select(metric_scores).where(metric_scores.c.model == model_id)):
        values[row.target, row.split][row.metric] = row.value
    fields = {
        key: getattr(model, key)
        for key in ("parameters", "bytes", "seconds", "software", "hardware")
    }
    further_targets: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in fetch_rows(
        select(scores).where(scores.c.model == model_id).order_by(scores.c.position)
    ):
        classes = per_class[row.target, row.split]
        class_rows = [classes[name] for name in row.labels if name in classes]
        destination = further_targets[row.target] if row.position else fields
        destination[row.split] = Scores(
            examples=row.examples,
            per_class=class_rows,
            labels=row.labels,
            confusion=row.confusion,
            **values[row.target, row.split],
        )
    return fields | {
        "further_targets": further_targets,
        "reused": model.run != run_id,
        "model": None if model.removed else context.store.get_url(f"{model_id}/{MODEL_FILE}"),
        "epochs": fetch_rows(epoch_query),
    }
