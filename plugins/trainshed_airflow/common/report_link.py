"""Operator link from an Airflow task to the report of its run."""

from typing import Any
from urllib.parse import urlencode, urlsplit

from airflow.sdk import BaseOperatorLink
from airflow.sdk.configuration import conf

DASHBOARD_URL_PREFIX = "/trainshed"


def get_dashboard_path() -> str:
    """Return the dashboard's URL path, including the path of Airflow's `base_url`."""
    return (
        urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/") + DASHBOARD_URL_PREFIX
    )


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        query = urlencode({"dag": ti_key.dag_id, "dag_run": ti_key.run_id})
        return f"{get_dashboard_path()}/report?{query}"
