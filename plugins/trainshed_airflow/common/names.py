"""DAG ids, and the strings that identify Airflow runs and users in the database."""

AIRFLOW_ORIGIN_PREFIX = "airflow:"
AIRFLOW_USER_SUFFIX = " in Airflow"  # appended to the user name of a decision made there


def format_dag_id(action: str, project: str | None) -> str:
    return f"trainshed_{action}_{project}" if project else f"trainshed_{action}"


def format_dag_run_origin(dag_id: str, dag_run_id: str) -> str:
    return f"{AIRFLOW_ORIGIN_PREFIX}{dag_id}/{dag_run_id}"
