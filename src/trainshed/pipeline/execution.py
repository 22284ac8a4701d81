"""Execution of one job, or of a whole run in this process."""

import traceback
from pkgutil import resolve_name

from trainshed.common.errors import TrainshedError
from trainshed.common.progress import log_progress
from trainshed.database.context import StorageContext
from trainshed.pipeline.attempts import Attempt, run_step
from trainshed.pipeline.completion import finish_run, publish_run_champion
from trainshed.pipeline.graph import STEPS, list_pipeline_steps
from trainshed.pipeline.step_state import get_step_state, is_job_needed, list_step_parts
from trainshed.registry.journal import check_consistency
from trainshed.results.run_request import get_run_row
from trainshed.results.run_result import RunResult


def run_job(context: StorageContext, step: str, run_id: str, part: str = "") -> None:
    """Run the job if it is needed. Its function is imported inside the recorded attempt."""
    if is_job_needed(context, run_id, step, part):
        run_step(context, run_id, step, part, _call_step_function)


def _call_step_function(attempt: Attempt) -> None:
    check_consistency(attempt.context, attempt.project)
    resolve_name(STEPS[attempt.step].function)(attempt)


def run_pipeline(context: StorageContext, run_id: str) -> RunResult:
    """Run a planned run's jobs sequentially, so that Keras is imported once, and close it."""
    try:
        pipeline = get_run_row(context, run_id).kind
        for step in list_pipeline_steps(pipeline):
            for part in list_step_parts(context, run_id, step.name):
                if not _try_job(context, step.name, run_id, part) and not step.is_optional:
                    break
        if pipeline == "train":
            publish_run_champion(context, run_id)
    finally:
        result = finish_run(context, run_id)
    return result


def _try_job(context: StorageContext, step: str, run_id: str, part: str) -> bool:
    """Return whether the job succeeded. A failure that was not recorded is raised."""
    try:
        run_job(context, step, run_id, part)
    except Exception as error:
        if get_step_state(context, run_id, step, part).status != "failed":
            raise
        if not isinstance(error, TrainshedError):
            log_progress(traceback.format_exc())
        return False
    return True
