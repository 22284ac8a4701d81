"""The evaluate step, and the audit step that scores a training run's challenger."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sqlalchemy import insert

from trainshed.common.finding_kinds.evaluation import AUDIT_WORSE
from trainshed.database.tables import evaluation_scores, run_evaluations
from trainshed.evaluation.measurement import Evaluation
from trainshed.evaluation.reasons import format_estimate
from trainshed.inference.labelling import ModelLoader
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.evaluations.planning import build_source_settings
from trainshed.pipeline.evaluations.requests import EvaluationRequest
from trainshed.pipeline.evaluations.scored_model import ScoredModel
from trainshed.pipeline.evaluations.scoring import evaluate_model
from trainshed.pipeline.model_records import get_trained_models
from trainshed.pipeline.step_state import get_step_state
from trainshed.pipeline.winner import select_winner
from trainshed.problems.metric_registry import METRICS
from trainshed.registry.policy import apply_project_costs
from trainshed.registry.versions import get_champion, get_version
from trainshed.results.run_request import get_run_row, get_training_request


def run_evaluate_step(attempt: Attempt, load_model: ModelLoader) -> None:
    context, run = attempt.context, get_run_row(attempt.context, attempt.run_id)
    request = EvaluationRequest.model_validate(run.request)
    model, other = (
        number
        and ScoredModel.from_version(
            context.store,
            apply_project_costs(context.store, get_version(context, run.project, number)),
        )
        for number in (run.version, request.against)
    )
    assert model
    _record_evaluation(attempt, evaluate_model(model, other or None, request, load_model))


def run_audit_step(attempt: Attempt, load_model: ModelLoader) -> None:
    """Score the winner on `audit`, before the gate, which reads this step's findings."""
    context, run = attempt.context, get_run_row(attempt.context, attempt.run_id)
    request = get_training_request(context, attempt.run_id)
    audit, champion = request.project.audit, get_champion(context, run.project)
    assert audit
    winner = get_trained_models(context, attempt.run_id)[select_winner(context, attempt.run_id)]
    is_champion = champion is not None and champion.lineage.folder == winner.id
    challenger = ScoredModel.from_model_row(context.store, run, winner, run.snapshot)
    if champion and is_champion:
        challenger = replace(challenger, version=champion.number)
    is_comparable = not is_champion and get_step_state(context, run.id, "score").status == "done"
    other = (
        ScoredModel.from_version(context.store, champion) if champion and is_comparable else None
    )
    audit_request = EvaluationRequest(
        settings=build_source_settings(request.project, audit.data, audit.label, audit.query),
        allowed=request.allowed,
        slice_columns=list(audit.by),
    )
    evaluation = evaluate_model(challenger, other, audit_request, load_model)
    metric = METRICS[run.metric]
    if (comparison := evaluation.comparison) and all(
        metric.get_signed_score(bound) < 0
        for bound in (comparison.difference.low, comparison.difference.high)
    ):
        score = format_estimate(evaluation.intervals[metric.name], metric.name)
        message = (
            f"The challenger's {metric.display_name} on the audit source is significantly worse "
            f"than the champion's: {score} against "
            f"{metric.format_value(comparison.champion.value)}."
        )
        attempt.record_findings([AUDIT_WORSE.create_finding(message)])
    _record_evaluation(attempt, evaluation)


def _record_evaluation(attempt: Attempt, evaluation: Evaluation) -> None:
    score_rows = [
        {"run": attempt.run_id, "position": position, "slice_column": None, "slice_value": None}
        | {"class_name": None}
        | row
        for position, row in enumerate(_build_score_rows(evaluation))
    ]
    with attempt.open_transaction() as connection:
        connection.execute(
            insert(run_evaluations).values(
                run=attempt.run_id,
                result=evaluation.model_dump(mode="json"),
                **evaluation.model_dump(include={"version", "source", "target", "seen_count"}),
            )
        )
        connection.execute(insert(evaluation_scores), score_rows)
        attempt.mark_done(connection)


def _build_score_rows(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for metric, estimate in evaluation.intervals.items():
        yield {"metric": metric, **estimate.model_dump()}
    for name, estimate in evaluation.recall_intervals.items():
        yield {"metric": "recall", "class_name": name, **estimate.model_dump()}
    for item in evaluation.slices:
        slice_key = {"slice_column": item.column, "slice_value": item.value}
        for metric, estimate in item.intervals.items():
            yield {"metric": metric, **slice_key, **estimate.model_dump()}
