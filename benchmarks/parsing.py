"""Time the parsing of 100 project files into DAGs, excluding Airflow's own import.

Usage: python -m benchmarks.parsing
"""

import os
import tempfile
import time
from pathlib import Path

PROJECT_COUNT = 100
PROJECT_TEMPLATE = """
name: project{0}
data: s3://photos/{0}
schedule: "@weekly"
predict: {{input: s3://photos/new/{0}, output: s3://photos/{0}.csv, schedule: promotion}}
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for index in range(PROJECT_COUNT):
            Path(directory, f"{index}.yaml").write_text(PROJECT_TEMPLATE.format(index))
        os.environ.update(AIRFLOW_HOME=f"{directory}/airflow", TRAINSHED_PROJECTS=directory)
        from airflow.dag_processing.dagbag import DagBag

        Path(directory, "nothing.py").write_text("from airflow.sdk import DAG, task")
        DagBag(Path(directory, "nothing.py"))
        started, cpu_seconds = time.perf_counter(), time.process_time()
        bag = DagBag(Path(__file__).parents[1] / "dags/trainshed_projects.py")
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_seconds
        assert not bag.import_errors, bag.import_errors
        print(f"{seconds:.2f} s ({cpu_seconds:.2f} s of CPU time) for {len(bag.dags)} DAGs")


if __name__ == "__main__":
    main()
