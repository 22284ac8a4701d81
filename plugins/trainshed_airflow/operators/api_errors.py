"""Classify errors of the Kubernetes API."""

import re
from http import HTTPStatus

from airflow.providers.cncf.kubernetes.kubernetes_helper_functions import (
    TRANSIENT_CONNECTION_ERRORS,
    TRANSIENT_STATUS_CODES,
)
from kubernetes.client import ApiException

from trainshed_airflow.operators.certificates import CERTIFICATE_ERROR_TEXT

API_ERRORS: tuple[type[Exception], ...] = (ApiException, *TRANSIENT_CONNECTION_ERRORS)


def is_outage(error: BaseException) -> bool:
    """Return whether `error` indicates an unreachable, restarting or overloaded API server."""
    if CERTIFICATE_ERROR_TEXT in str(error):
        return False
    if isinstance(error, ApiException):
        return not error.status or error.status in TRANSIENT_STATUS_CODES  # status 0: TLS error
    return isinstance(error, TRANSIENT_CONNECTION_ERRORS)


def get_quota_message(error: BaseException) -> str | None:
    """Return the API server's message if a full ResourceQuota caused `error`."""
    if not isinstance(error, ApiException) or error.status != HTTPStatus.FORBIDDEN:
        return None
    match = re.search(r'exceeded quota[^"]*', str(error.body))
    return match and match[0]
