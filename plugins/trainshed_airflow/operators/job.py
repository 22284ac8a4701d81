"""Base operator for jobs. The step state in the database determines success or failure."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from trainshed.common.errors import InputError, TrainshedError
from trainshed.pipeline.graph import STEPS
from trainshed_airflow.common.job_outcome import JobTermination
from trainshed_airflow.common.report_link import ReportLink
from trainshed_airflow.common.tasks import get_planned_run_id, open_task_storage

if TYPE_CHECKING:
    from trainshed.database.context import StorageContext

HANDLED_ERROR_EXIT_STATUSES = (TrainshedError.exit_status, InputError.exit_status)


class Job(BaseOperator):
    """Run `python -m trainshed_jobs STEP RUN PART`. Subclasses implement `launch`."""

    def __init__(self, *, step: str, part: str = "", **operator_arguments: Any) -> None:
        super().__init__(**operator_arguments)
        self.step = step
        self.part = part
        if STEPS[step].writes_report:
            self.operator_extra_links = (ReportLink(),)

    def launch(self, storage: "StorageContext", run_id: str, context: Context) -> JobTermination:
        raise NotImplementedError

    def get_job_arguments(self, run_id: str) -> list[str]:
        return [self.step, run_id, *filter(None, [self.part])]

    def execute(self, context: Context) -> None:
        from trainshed.pipeline import step_state

        run_id = get_planned_run_id()
        with open_task_storage() as storage:
            if step_state.is_job_needed(storage, run_id, self.step, self.part):
                self.run_attempt(storage, run_id, lambda: self.launch(storage, run_id, context))
            elif step_state.get_step_state(storage, run_id, self.step, self.part).status != "done":
                raise AirflowSkipException(f"Step {self.step} is not required in run {run_id}.")

    def run_attempt(
        self, storage: "StorageContext", run_id: str, attempt: Callable[[], JobTermination]
    ) -> None:
        """Call `attempt`, then fail the task unless the database records the step as done."""
        from trainshed.pipeline import step_state

        try:
            termination = attempt()
        except InputError as error:
            termination = JobTermination(str(error), final=True)
        except Exception as error:
            self.log.exception("Failed to run the job.")
            termination = JobTermination(f"Failed to run the job. {type(error).__name__}: {error}")
        step_arguments = (storage, run_id, self.step, self.part)
        state = step_state.get_step_state(*step_arguments)
        if state.status == "done":
            return
        if state.status != "failed" or termination.exit_status not in HANDLED_ERROR_EXIT_STATUSES:
            step_state.record_failure(*step_arguments, termination.message, termination.final)
            state = step_state.get_step_state(*step_arguments)
        if state.status != "done":
            raise (AirflowFailException if state.final else TrainshedError)(state.error)
