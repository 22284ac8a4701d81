"""The steps that load saved models to score them."""

from contextlib import suppress

from trainshed.common.progress import log_progress
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.champion_scores import IncompatibleChampionError, get_champion_predictions
from trainshed.pipeline.evaluations import steps
from trainshed.pipeline.steps import judge
from trainshed.pipeline.steps.snapshot import open_run_snapshot
from trainshed.registry.champions import fetch_model_file
from trainshed.registry.versions import get_champion
from trainshed_jobs.runtime import loading


def run_score_step(attempt: Attempt) -> None:
    if version := get_champion(attempt.context, attempt.project):
        log_progress(f"Scoring the champion, version {version.number}")
        # Loaded even without new examples, so that a champion that fails to load is noticed.
        predict = loading.load_model(fetch_model_file(attempt.context, version))
        with suppress(IncompatibleChampionError):  # the judge step reports it
            get_champion_predictions(attempt, version, open_run_snapshot(attempt), lambda: predict)
    with attempt.open_transaction() as connection:
        attempt.mark_done(connection)


def run_judge_step(attempt: Attempt) -> None:
    judge.run_judge_step(attempt, loading.load_model)


def run_audit_step(attempt: Attempt) -> None:
    steps.run_audit_step(attempt, loading.load_model)


def run_evaluate_step(attempt: Attempt) -> None:
    steps.run_evaluate_step(attempt, loading.load_model)
