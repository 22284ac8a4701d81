"""One job, as the work of a process."""

import signal
import traceback

from trainshed.common.errors import TrainshedError
from trainshed.common.progress import log_progress
from trainshed.database.context import StorageContext
from trainshed.pipeline.execution import run_job


def execute_job(step: str, run_id: str, part: str = "") -> int:
    """Run the job, log its error and return its exit status."""
    # As a container's first process, Python would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_job(StorageContext.open(), step, run_id, part)
    except TrainshedError as error:
        log_progress(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM
    except Exception:
        log_progress(traceback.format_exc())  # redacts secrets, unlike the default hook
        return 1
    return 0
