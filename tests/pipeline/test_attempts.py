from pathlib import Path

import pytest

from trainshed.common.errors import InputError, TrainshedError
from trainshed.pipeline.attempts import AttemptSupersededError, run_step
from trainshed.pipeline.completion import RUN_STOPPED_MESSAGE, find_run, finish_run
from trainshed.pipeline.planning import plan_training
from trainshed.pipeline.step_state import get_step_state, record_failure
from trainshed.project.definition import create_one_off_project
from trainshed.project.overrides import Overrides


@pytest.fixture
def start_run(context):
    return lambda: plan_training(
        context, create_one_off_project("pets", "photos"), Overrides(), origin="airflow:pets/1"
    )


def complete_step(attempt):
    with attempt.open_transaction() as connection:
        attempt.mark_done(connection, {"folder": attempt.output_prefix})


def test_only_latest_attempt_can_complete_step(context, start_run):
    def run_superseded_attempt(attempt):
        run_step(context, attempt.run_id, "train", "a", complete_step)
        complete_step(attempt)

    run_id = start_run()
    with pytest.raises(AttemptSupersededError):
        run_step(context, run_id, "train", "a", run_superseded_attempt)
    run_step(context, run_id, "train", "a", lambda _: pytest.fail("done work was repeated"))
    record_failure(context, run_id, "train", "a", "The pod vanished.")
    step = get_step_state(context, run_id, "train", "a")
    assert (step.status, step.attempt) == ("done", 2)
    assert step.result["folder"].endswith("/train-a/2")


def test_closed_run_rejects_writes(context, start_run):
    def run_cancelled_attempt(attempt):
        finish_run(context, attempt.run_id)
        complete_step(attempt)

    run_id = start_run()
    with pytest.raises(AttemptSupersededError):
        run_step(context, run_id, "snapshot", "", run_cancelled_attempt)
    with pytest.raises(InputError, match="has ended"):
        run_step(context, run_id, "snapshot", "", complete_step)
    assert finish_run(context, run_id).status == "failed"
    record_failure(context, run_id, "snapshot", "", "The pod was deleted.")
    assert get_step_state(context, run_id, "snapshot").error == RUN_STOPPED_MESSAGE


def test_record_failure_handles_job_that_never_started(context, start_run):
    run_id = start_run()
    record_failure(context, run_id, "snapshot", "", "Out of memory.", final=True)
    assert get_step_state(context, run_id, "snapshot").final
    assert finish_run(context, run_id).error == "Out of memory."


def test_plan_training_is_idempotent_until_run_closes(context, start_run):
    first = start_run()
    assert start_run() == first
    finish_run(context, first)
    second = start_run()
    assert second != first
    assert find_run(context, "airflow:pets/1").id == second


def test_error_with_nul_and_surrogate_is_recorded(context, start_run):
    def raise_input_error(_):
        raise InputError("caf\udce9.png starts with \0")

    run_id = start_run()
    with pytest.raises(InputError):
        run_step(context, run_id, "snapshot", "", raise_input_error)
    assert finish_run(context, run_id).error == r"caf\udce9.png starts with \0"


def test_full_disk_is_reported_with_a_remedy_and_can_be_retried(context, start_run):
    run_id = start_run()
    with pytest.raises(TrainshedError, match=r"No space left on device .* `trainshed gc --yes`"):
        run_step(context, run_id, "train", "a", lambda _: Path("/dev/full").write_bytes(b"x"))
    run_step(context, run_id, "train", "a", complete_step)
    assert get_step_state(context, run_id, "train", "a").status == "done"


def test_failure_of_a_job_that_never_started_is_redacted(context, start_run):
    run_id = start_run()
    record_failure(context, run_id, "train", "a", "No route to postgresql://ann:hunter2@db/pets")
    error = get_step_state(context, run_id, "train", "a").error
    assert error == "No route to postgresql://ann:***@db/pets"
