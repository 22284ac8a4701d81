"""Time the documented SQL queries and the dashboard's pages on a large database.

Usage: python -m benchmarks.dashboard
Starts Postgres and Airflow with 20 projects, 10,000 runs and a million epochs.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from sqlalchemy import Table, text

from tests.pipeline.harness import PipelineHarness
from tests.support.airflow_api import AirflowClient
from tests.support.servers import Postgres, find_free_port
from trainshed.database import tables
from trainshed.database.context import StorageContext
from trainshed_airflow.local.standalone import ADMIN_USERNAME, StandaloneAirflow

PROJECT_COUNT, RUN_COUNT, EPOCH_COUNT = 20, 10_000, 50  # two candidates a run
SQL_PAGE = (Path(__file__).parents[1] / "docs/sql.md").read_text()


def replicate_runs(context: StorageContext) -> None:
    """Copy the one real training run and the one prediction run, a day apart in each project."""
    project, add_suffix = f"'p' || mod(n, {PROJECT_COUNT})", "{} || '-' || n".format
    column_expressions = {
        "project": project,
        "started_at": f"started_at - n / {PROJECT_COUNT} * interval '1 day'",
        **{name: add_suffix(name) for name in ("id", "run", "model", "origin")},
    }

    def build_insert(table: Table, copy_count: int, **overrides: str) -> str:
        values = [(column_expressions | overrides).get(c.name, f'"{c.name}"') for c in table.c]
        names = ", ".join(f'"{c.name}"' for c in table.c)
        return (
            f"INSERT INTO {table.name} ({names}) SELECT {', '.join(values)}"
            f" FROM {table.name}, generate_series(0, {copy_count - 1}) n"
        )

    per_run_tables = (
        "runs",
        "steps",
        "models",
        "candidates",
        "epochs",
        "scores",
        "metric_scores",
        "class_scores",
        "drift_checks",
    )
    statements = [
        build_insert(tables.projects, PROJECT_COUNT, name=project),
        build_insert(tables.epochs, EPOCH_COUNT - 1, run="run", epoch="n + 2"),
        *(build_insert(getattr(tables, name), RUN_COUNT) for name in per_run_tables),
        build_insert(
            tables.versions,
            RUN_COUNT,
            number=f"n / {PROJECT_COUNT} + 1",
            status=f"CASE WHEN n < {PROJECT_COUNT} THEN status ELSE 'retired' END",
        ),
        build_insert(tables.history, RUN_COUNT, sequence=f"n / {PROJECT_COUNT} + 1"),
        "ANALYZE",
    ]
    with context.database.transaction() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def print_median_time(name: str, function: Callable[[], object]) -> None:
    """Print the median of five calls, after one warm-up call."""
    durations = []
    for _ in range(6):
        started = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started)
    print(f"{1000 * sorted(durations[1:])[2]:7.0f} ms  {name}")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Postgres() as postgres:
        os.environ.update(
            TRAINSHED_HOME=directory, TRAINSHED_STORE="", TRAINSHED_DB=postgres.create_database()
        )
        context = StorageContext.open()
        harness = PipelineHarness(context, Path(directory), pytest.MonkeyPatch())
        run = harness.run_training(candidates=[{"recipe": "scratch"}, {"recipe": "augmented"}]).run
        harness.run_prediction(harness.data, f"{directory}/out.csv")
        replicate_runs(context)

        for query in re.findall(r"```sql\n(.*?)```", SQL_PAGE, re.DOTALL):
            statement = text(query.replace("'pets'", "'p1'"))
            print_median_time(
                " ".join(query.split())[:80],
                lambda statement=statement: context.database.fetch_rows(statement),
            )
        with StandaloneAirflow(find_free_port(), Path(directory)) as server:
            http = AirflowClient(server.url, ADMIN_USERNAME, server.password).http
            for path in (
                "/",
                "/projects/p1",
                f"/runs/{run}-1",
                f"/compare?run={run}-1&run={run}-21",
            ):
                url = f"{server.url}/trainshed{path}"
                print_median_time(path, lambda url=url: http.get(url).raise_for_status())


if __name__ == "__main__":
    main()
