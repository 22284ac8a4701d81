import json
import subprocess
import sys

from tests.modalities.tabular.test_sql_query import QUERY, url  # noqa: F401 - a fixture
from trainshed.database.context import StorageContext
from trainshed.database.tables import projects, runs
from trainshed_airflow.local.embedded import prepare_airflow_home

DAG_SOURCE = """
from trainshed.project.definition import Project
from trainshed_airflow.dags.training import build_training_dag
project = Project(name="birds", data="airflow://birds", query={query!r}, label="kind")
dag = build_training_dag(project)
"""
PROGRAM = """
import json, os, runpy, sys
from airflow.models import Connection
from airflow.utils.db import initdb
from airflow.utils.session import create_session

initdb()
with create_session() as session:
    session.add(Connection(conn_id="birds", uri=sys.stdin.read()))
dag = runpy.run_path(os.environ["AIRFLOW_HOME"] + "/dags/once.py")["dag"]
run = dag.test(logical_date=None, run_conf={"dry_run": True})
succeeded = [item.task_id for item in run.get_task_instances() if item.state == "success"]
open(sys.argv[1], "w").write(json.dumps([run.state, succeeded]))
"""


def test_dry_run_reads_through_an_airflow_connection_and_records_nothing(
    url,  # noqa: F811
    postgres,
    tmp_path,
    monkeypatch,
):
    monkeypatch.chdir(tmp_path)
    storage, dag_files = StorageContext.open(), {"once.py": DAG_SOURCE.format(query=QUERY)}

    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, "states.json"],
        env=prepare_airflow_home(tmp_path / "airflow", dag_files),
        input=url,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    assert "40 examples in 2 classes" in process.stdout, process.stdout[-3000:]
    assert postgres.password not in process.stdout
    assert json.loads((tmp_path / "states.json").read_text()) == ["success", ["finish"]]
    assert not any(storage.database.fetch_rows(table.select()) for table in (projects, runs))
    assert not list(storage.store.list("projects"))
