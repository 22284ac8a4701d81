"""Pass a SQL source's Airflow connection to the code that reads it, which has no Airflow."""

import json
from collections.abc import Iterable

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from trainshed.common.database_locations import AIRFLOW_PREFIX, get_connection_variable
from trainshed.common.errors import InputError

CONNECTION_FIELDS = ("host", "port", "login", "password", "schema", "extra")


def get_connection_variables(locations: Iterable[object]) -> dict[str, str]:
    """Return the environment variables that define the connections among `locations`."""
    variables = {}
    for location in locations:
        if isinstance(location, str) and location.startswith(AIRFLOW_PREFIX):
            try:
                connection = Connection.get(location.removeprefix(AIRFLOW_PREFIX))
            except AirflowNotFoundException:
                raise InputError(f"Airflow has no connection for {location}. Add it.") from None
            fields = {name: getattr(connection, name) for name in CONNECTION_FIELDS}
            variables[get_connection_variable(location)] = json.dumps(fields)
    return variables
