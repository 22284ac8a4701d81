"""Create the S3 client: its settings, and its retries during an outage."""

import os
import random
import re
import time
from typing import TYPE_CHECKING, Any

import boto3
from botocore.config import Config
from botocore.exceptions import ConnectionError as BotoConnectionError
from botocore.exceptions import HTTPClientError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

MAX_ATTEMPTS = 6
MAX_CONNECTIONS = 32
OUTAGE_TIMEOUT_SECONDS = 120
MAX_RETRY_INTERVAL_SECONDS = 4
OUTAGE_STATUS_CODES = (429, 500, 502, 503, 504)
VARIABLE_PREFIX = "TRAINSHED_"
# With VARIABLE_PREFIX, these apply only to Trainshed, not to the rest of an Airflow deployment.
CLIENT_ARGUMENT_VARIABLES = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "region_name": "AWS_DEFAULT_REGION",
}


class OutageRetryHandler:
    """Retry by time once botocore has used its attempts, which takes about a second.

    It applies only if the server has responded before; otherwise the endpoint may be wrong.
    """

    def __init__(self) -> None:
        self._has_connected = False

    def get_retry_delay(
        self, response: Any, caught_exception: Exception | None, request_dict: Any, **_: Any
    ) -> float | None:
        """Handle botocore's `needs-retry` event. Return None to end the retries."""
        if response and response[0].status_code not in OUTAGE_STATUS_CODES:
            self._has_connected = True
            return None
        is_outage = response or isinstance(caught_exception, BotoConnectionError | HTTPClientError)
        now = time.monotonic()
        deadline = request_dict["context"].setdefault(
            "outage_deadline", now + OUTAGE_TIMEOUT_SECONDS
        )
        if is_outage and self._has_connected and now < deadline:
            return random.uniform(0, MAX_RETRY_INTERVAL_SECONDS)
        return None


def create_s3_client() -> "S3Client":
    """Create a client. If set, AWS_MAX_ATTEMPTS replaces the retries by time."""
    _check_header_variables()
    max_attempts = os.environ.get("AWS_MAX_ATTEMPTS")
    config = Config(
        retries={"mode": "standard", "total_max_attempts": int(max_attempts or MAX_ATTEMPTS)},
        connect_timeout=10,
        max_pool_connections=MAX_CONNECTIONS,
    )
    arguments: dict[str, Any] = {
        argument: os.environ.get(VARIABLE_PREFIX + variable) or None
        for argument, variable in CLIENT_ARGUMENT_VARIABLES.items()
    }
    client = boto3.Session().client("s3", config=config, **arguments)
    if not max_attempts:
        handler: Any = OutageRetryHandler().get_retry_delay  # the stubs allow no return value
        client.meta.events.register_last("needs-retry.s3", handler)
    return client


def _check_header_variables() -> None:
    """Reject credentials that are invalid in an HTTP header, whose error would quote them."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"):
        for variable in (name, VARIABLE_PREFIX + name):
            if re.search(r"[^ -~]", os.getenv(variable, "")):
                raise ValueError(f"{variable} contains a line break or another invalid character")
