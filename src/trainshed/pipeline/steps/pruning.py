"""Pruning: candidates that cannot win are stopped early, and skipped in later runs."""

import math
from collections.abc import Mapping
from typing import Any, Self

from sqlalchemy import Column, Connection, Row, func, select

from trainshed.common.progress import log_progress
from trainshed.database.context import StorageContext
from trainshed.database.tables import candidates, epochs, models, runs, steps
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.pipeline.attempts import Attempt, begin_step, end_step
from trainshed.pipeline.provenance import compute_digest
from trainshed.pipeline.step_state import get_step_state, list_candidate_rows
from trainshed.recipes.recipe import RECIPES
from trainshed.recipes.settings import Settings
from trainshed.results.run_request import TrainingRequest, get_training_request
from trainshed.results.run_result import get_run_result

# Beyond this fraction of a schedule, pruning saves too little.
MAX_PRUNED_FRACTION = 0.5
# Before this fraction, a loss near a constant's may only mean that the rate is warming up.
MIN_GAIN_FRACTION = 0.2
# A rival with no error on this many examples, and at most this loss, ends the search.
MIN_PERFECT_EXAMPLE_COUNT, MAX_PERFECT_LOSS = 50, 0.02
# A pruned candidate is tried again once the training split has changed by this factor.
RETRY_SIZE_RATIO = 1.5


class CandidatePrunedError(Exception):
    """Ends a candidate's training without a model. The message is the reason."""


def is_hopeless(error_rate: float, fraction: float, rival_error_rate: float, count: int) -> bool:
    """Whether a candidate at `fraction` of its schedule cannot reach `rival_error_rate`.

    It assumes, optimistically, that errors fall in inverse proportion to the training done. Both
    rates, of `count` examples, move to their 95% bounds in the candidate's favour: the square root
    of a Poisson count has a standard deviation of 1/2.
    """
    lowest = max(0, math.sqrt(error_rate * count) - 1) ** 2
    highest = (math.sqrt(rival_error_rate * count) + 1) ** 2
    return fraction <= MAX_PRUNED_FRACTION and lowest * fraction > highest


def is_far_behind(gain: float, fraction: float, rival_gain: float, count: int) -> bool:
    """Whether a candidate at `fraction` of its schedule cannot reach `rival_gain`.

    A gain is the share of a constant prediction's loss that a model removes. It assumes,
    optimistically, growth with the square root of the training done, and allows for the sampling
    error of `count` examples. Unlike `is_hopeless`, it applies where every model is inaccurate.
    """
    highest = max(0, gain) / math.sqrt(fraction or 1) + 1 / math.sqrt(count)
    return MIN_GAIN_FRACTION <= fraction <= MAX_PRUNED_FRACTION and highest < rival_gain


def list_rivals(request: TrainingRequest, name: str) -> list[str]:
    """Return the candidates whose score can prune `name`. Each named recipe keeps a model."""
    by_name = {str(each.name): each for each in request.project.resolve_candidates()}
    own = by_name.pop(name)
    may_prune = not request.chosen if own.prune is None else own.prune
    return [
        other_name
        for other_name, other in by_name.items()
        if may_prune
        and RECIPES[own.recipe].is_prunable
        and (not request.chosen or (other.recipe, other.model) == (own.recipe, own.model))
    ]


class Pruner:
    """Compares one candidate's learning curve with the finished rivals of its run.

    As a context manager, it records a `CandidatePrunedError` as the step's result.
    """

    def __init__(self, attempt: Attempt, settings: Settings, snapshot: Snapshot) -> None:
        self._attempt, self._phase = attempt, settings.phases[-1]
        self._time_budget = settings.time_budget
        self._rivals = list_rivals(
            get_training_request(attempt.context, attempt.run_id), attempt.part
        )
        self._counts = snapshot.summary.counts
        class_sizes = [counts["validation"] for counts in snapshot.summary.class_counts.values()]
        self._majority_share = max(class_sizes, default=0) / max(1, sum(class_sizes))
        self._best_accuracy, self._best_gain, self._epoch_count = 0.0, 0.0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, CandidatePrunedError):
            return False
        log_progress(f"Pruned {self._attempt.part}. {error}")
        # Only a verdict on the learning curve holds for later runs.
        example_count = self._counts["train"] if self._epoch_count else 0
        with self._attempt.open_transaction() as connection:
            result = {"reason": str(error), "example_count": example_count}
            self._attempt.mark_done(connection, result)
        return True

    def check_rivals(self) -> None:
        """Raise `CandidatePrunedError` if a rival's validation score cannot be beaten."""
        if not self._rivals or self._counts["validation"] < MIN_PERFECT_EXAMPLE_COUNT:
            return
        for rival in get_run_result(self._attempt.context, self._attempt.run_id).candidates:
            scores = rival.validation if rival.name in self._rivals else None
            values = scores.metric_values if scores else {}
            if values.get("accuracy") == 1 and (values["log_loss"] or 0) <= MAX_PERFECT_LOSS:
                raise CandidatePrunedError(f"{rival.name} made no error on validation.")

    def allocate_time(self) -> float | None:
        """Return this candidate's share of the unspent `time_budget`, in seconds."""
        if self._time_budget is None:
            return None
        context, run_id = self._attempt.context, self._attempt.run_id
        ended = context.database.fetch_rows(
            select(steps).where(steps.c.run == run_id, steps.c.status != "running")
        )
        rows = list_candidate_rows(context, run_id)
        waiting = {row.name for row in rows if not row.model}
        waiting -= {job.part for job in ended if job.step == "train"}
        remaining = self._time_budget - sum(job.seconds for job in ended)
        if remaining <= 0 and any(row.model and row.name in self._rivals for row in rows):
            raise CandidatePrunedError(f"`time_budget` ({self._time_budget:g} s) was spent.")
        return max(1, remaining / len(waiting))

    def check_epoch(self, record: Mapping[str, Any]) -> None:
        """Raise `CandidatePrunedError` if the candidate cannot win."""
        self._epoch_count += record["phase"] == self._phase.name
        accuracy, gain = record["val_accuracy"], record.get("val_gain")
        fraction, count = self._epoch_count / self._phase.epochs, self._counts["validation"]
        if not self._rivals or fraction > MAX_PRUNED_FRACTION:
            return
        progress = f"after {self._epoch_count} of {self._phase.epochs} epochs"
        if accuracy is not None and (rival := self._find_best_rival(epochs.c.val_accuracy)):
            self._best_accuracy = max(self._best_accuracy, accuracy)
            # With uneven classes, a rival that only predicts the majority class prunes nothing.
            error_rate = 1 - max(self._best_accuracy, self._majority_share)
            if is_hopeless(error_rate, fraction, 1 - rival.value, count):
                raise CandidatePrunedError(
                    f"Its validation accuracy was {self._best_accuracy:.1%} {progress}, where "
                    f"{rival.name} reached {rival.value:.1%}."
                )
        if gain is not None and (rival := self._find_best_rival(epochs.c.val_gain)):
            self._best_gain = max(self._best_gain, gain)
            if is_far_behind(self._best_gain, fraction, rival.value, count):
                raise CandidatePrunedError(
                    f"Its validation loss was {self._best_gain:.0%} below a constant prediction's "
                    f"{progress}, where {rival.name} reached {rival.value:.0%}."
                )

    def _find_best_rival(self, column: Column[float]) -> Row[Any] | None:
        """Return its `name` and its highest `value`. A reused model's curve is another run's."""
        origin, value = candidates.alias(), func.max(column)
        query = (
            select(candidates.c.name, value.label("value"))
            .join(models, models.c.id == candidates.c.model)
            .join(origin, (origin.c.model == models.c.id) & (origin.c.run == models.c.run))
            .join(epochs, (epochs.c.run == origin.c.run) & (epochs.c.candidate == origin.c.name))
            .where(candidates.c.run == self._attempt.run_id, candidates.c.name.in_(self._rivals))
            .where(column.is_not(None))
            .group_by(candidates.c.name)
            .order_by(value.desc())
        )
        return self._attempt.context.database.fetch_first(query)


def compute_pruning_key(
    request: TrainingRequest, snapshot: Snapshot, settings: Mapping[str, Settings]
) -> str:
    """Hash everything except the examples that a decision to prune depends on."""
    return compute_digest(
        [each.model_dump(mode="json") for each in request.project.resolve_candidates()],
        [
            (each.metric, each.gpus, each.code, RECIPES[each.recipe].version)
            for each in settings.values()
        ],
        (request.chosen, snapshot.source, snapshot.shape, snapshot.classes),
    )


def get_pruned_results(context: StorageContext, run_id: str) -> dict[str, dict[str, Any]]:
    """Return the train step's result for each pruned candidate, by name."""
    query = select(steps).where(steps.c.run == run_id, steps.c.step == "train")
    return {job.part: job.result for job in context.database.fetch_rows(query) if job.result}


def plan_from_last_run(
    context: StorageContext, project: str, pruning_key: str, snapshot: Snapshot
) -> tuple[str | None, dict[str, dict[str, Any]]]:
    """Return the last run's winner, and the results of its pruned candidates that still hold."""
    query = select(runs).where(runs.c.project == project, runs.c.winner.is_not(None))
    last_run = context.database.fetch_first(query.order_by(runs.c.started_at.desc()).limit(1))
    if last_run is None:
        return None, {}
    last_snapshot = get_step_state(context, last_run.id, "snapshot").result or {}
    count = snapshot.summary.counts["train"]
    return last_run.winner, {
        name: result
        for name, result in get_pruned_results(context, last_run.id).items()
        if last_snapshot.get("pruning_key") == pruning_key
        and count / RETRY_SIZE_RATIO < result["example_count"] < count * RETRY_SIZE_RATIO
    }


def record_skipped(connection: Connection, run_id: str, results: Mapping[str, Any]) -> None:
    for name, result in results.items():
        job = begin_step(connection, run_id, "train", name)
        end_step(connection, job, status="done", result=result | {"is_inherited": True})
