"""Register the dashboard with Airflow's API server and navigation menu."""

from typing import Any

from airflow.sdk.plugins_manager import AirflowPlugin

from trainshed_airflow.common.report_link import DASHBOARD_URL_PREFIX, get_dashboard_path


async def serve_dashboard(scope: Any, receive: Any, send: Any) -> None:
    """Import the ASGI app on the first request: every task and DAG parse loads the plugins."""
    from trainshed_airflow.dashboard.routes import app

    await app(scope, receive, send)


class TrainshedPlugin(AirflowPlugin):
    name = "trainshed"
    fastapi_apps = [  # noqa: RUF012
        {"name": "Trainshed", "app": serve_dashboard, "url_prefix": DASHBOARD_URL_PREFIX}
    ]
    external_views = [  # noqa: RUF012
        {
            "name": "Models",
            "href": f"{get_dashboard_path()}/",
            "destination": "nav",
            "url_route": "trainshed",
        },
        {
            "name": "Report",
            "href": f"{get_dashboard_path()}/report?dag={{DAG_ID}}&dag_run={{RUN_ID}}",
            "destination": "dag_run",
            "url_route": "trainshed_report",
            "applies_to": {"dag.tags.name": ["trainshed"]},
        },
    ]
