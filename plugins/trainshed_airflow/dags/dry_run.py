"""The trigger form's dry run: `trainshed check` in the `plan` task, after which nothing runs."""

import logging
import os
from typing import NoReturn

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from trainshed.project.definition import Project
from trainshed_airflow.common.connections import get_connection_variables

XCOM_KEY = "check"

log = logging.getLogger(__name__)


def check_and_skip(project: Project, allowed_locations: tuple[str, ...] | None = None) -> NoReturn:
    """Log how the source is read, and skip the task so that no run is opened."""
    from trainshed.reporting.source_check import check_source

    if allowed_locations is None:  # a form must not reach a connection
        os.environ.update(get_connection_variables(project.locations))
    result = check_source(project, allowed_locations)
    for line in result.format_lines():
        log.info("%s", line)
    summary = result.model_dump(mode="json", exclude={"skipped", "ignored"})
    get_current_context()["ti"].xcom_push(XCOM_KEY, summary)
    raise AirflowSkipException("This is a dry run.")
