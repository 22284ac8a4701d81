"""The commands and the DAGs at quick effort, on a small input and on three large ones.

    python -m benchmarks.interfaces DIRECTORY [--input NAME]... [--interface NAME]...
    CLUSTER_IMAGES=trainer tests/cluster/with-cluster.sh \\
        .venv/bin/python -m benchmarks.interfaces DIRECTORY --interface pods

The inputs are generated into DIRECTORY once, and take 2.4 GB. Each interface starts with an empty
store, and the pretrained weights must be in Hugging Face's cache for `pods`.

  command   each command is a process on a terminal; `Output gap` is its longest pause
  python    `import trainshed`, in this process
  local     a real scheduler, as `trainshed up` starts it, with a directory and SQLite
  pods      a real scheduler and real pods, with the inputs and the store in MinIO, and Postgres

A DAG's seconds run from its trigger to its end. Its CPU seconds and its peak are those of its
jobs alone, without Airflow's and the servers'. Every model labels its whole input.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import yaml

import trainshed
from benchmarks.inputs import INPUTS, ensure_input
from benchmarks.meters import Cost, measure_dag_run, measure_in_terminal
from benchmarks.snapshot import upload_directory
from tests.cluster.installation import connect_to_test_cluster, start_platform
from tests.support.airflow_api import AirflowClient
from tests.support.servers import Minio, Postgres, find_free_port
from trainshed.database.context import StorageContext
from trainshed.recipes import weights
from trainshed.recipes.backbones import DEFAULT_BACKBONE
from trainshed.results.run_result import get_run_result
from trainshed_airflow.local.standalone import ADMIN_USERNAME, StandaloneAirflow

TRAINSHED = str(Path(sys.executable).with_name("trainshed"))
FAILED = "FAILED"
OUTPUT_GAP_THRESHOLD_SECONDS = 5


class Row(NamedTuple):
    input: str
    step: str
    cost: Cost
    note: str = ""


def generate_commands(name: str, data: Path, directory: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield `(step, arguments)`. Run each command before requesting the next."""
    keys, file = dict(INPUTS[name].project_keys), f"{name}.yaml"
    label = ["--label", keys.pop("label")] if "label" in keys else []
    yield "--help", ["--help"]
    yield "init", ["init", name, "--data", str(data), *label]
    with (directory / file).open("a") as stream:
        yaml.safe_dump(keys | {"effort": "quick"}, stream)
    yield "check", ["check", file]
    yield "run", ["run", file]
    yield "run, unchanged", ["run", file]
    yield "status", ["status", name]
    yield "predict", ["predict", name, str(data), "-o", f"{name}.csv"]
    yield "monitor", ["monitor", name, str(data)]
    yield "evaluate", ["evaluate", name, str(data)]
    new_data = ensure_input(data.parent, name, seed=2)
    yield "suggest", ["suggest", name, str(new_data), "-n", "20", "-o", f"{name}-next.csv"]
    yield "export", ["export", name, f"{name}-exported"]
    challenger = ["--recipe", INPUTS[name].cheapest_recipe, "--epochs", "1", "--seed", "1"]
    yield "run, a challenger of one epoch", ["run", file, *challenger]
    champion = json.loads(StorageContext.open().store.read(f"projects/{name}/champion.json"))[
        "version"
    ]
    yield "promote", ["promote", name, "2" if champion == 1 else "1"]
    yield "rollback", ["rollback", name]
    yield "import", ["import", file, f"{name}-exported/model.keras"]
    yield "gc", ["gc", name, "--yes"]
    yield "doctor", ["doctor"]
    yield "delete", ["delete", name, "--yes"]


def benchmark_cli(sources: dict[str, Path], directory: Path) -> Iterator[Row]:
    for name, data in sources.items():
        for step, arguments in generate_commands(name, data, directory):
            cost, status, lines, line_before_gap = measure_in_terminal(
                [TRAINSHED, *arguments], directory
            )
            if status or step == "run":
                print(*lines[-12:], sep="\n", file=sys.stderr)
            if status:
                yield Row(name, step, cost, FAILED)
                break
            gap_note = (
                f"no output after `{line_before_gap[:50]}`"
                if line_before_gap
                else "no output at startup"
            )
            yield Row(
                name,
                step,
                cost,
                gap_note if cost.max_output_gap >= OUTPUT_GAP_THRESHOLD_SECONDS else "",
            )


def benchmark_python(sources: dict[str, Path], directory: Path) -> Iterator[Row]:
    """The calls share one process, so only the first imports Keras."""
    for name, data in sources.items():
        write_project(directory, name, str(data), str(directory))
        calls = {
            "train": partial(trainshed.train, directory / f"{name}.yaml"),
            "evaluate": partial(trainshed.evaluate, name, data),
            "predict": partial(trainshed.predict, name, data),
        }
        for step, call in calls.items():
            started = time.monotonic()
            call()
            yield Row(name, step, Cost(time.monotonic() - started))


def benchmark_local_runner(sources: dict[str, Path], directory: Path) -> Iterator[Row]:
    for name, data in sources.items():
        write_project(directory, name, str(data), str(directory))
    os.environ["TRAINSHED_DATA_LOCATIONS"] = ",".join(map(str, sources.values()))
    started = time.monotonic()
    with StandaloneAirflow(find_free_port(), directory) as server:
        yield Row("", "start Airflow", Cost(time.monotonic() - started))
        for name, data in sources.items():
            yield from benchmark_dags(
                AirflowClient(server.url, ADMIN_USERNAME, server.password), name, str(data)
            )


def benchmark_pods(sources: dict[str, Path], directory: Path) -> Iterator[Row]:
    core, host = connect_to_test_cluster(), os.environ["CLUSTER_HOST"]
    with (
        Minio(host) as minio,
        Postgres(host) as postgres,
        start_platform(core, minio, postgres, directory) as platform,
    ):
        for name in sources:
            write_project(directory, name, f"{platform.bucket}/{name}", platform.bucket)
        for name, data in sources.items():
            for candidate in INPUTS[name].project_keys.get(
                "candidates", [{}]
            ):  # pods have no internet
                weights.fetch_weights(
                    platform.storage.store, candidate.get("backbone", DEFAULT_BACKBONE)
                )
            upload_directory(data, f"{platform.bucket}/{name}")
            yield from benchmark_dags(platform.airflow, name, f"{platform.bucket}/{name}")


def write_project(directory: Path, name: str, data: str, outputs: str) -> None:
    keys = {"name": name, "data": data, "effort": "quick", **INPUTS[name].project_keys}
    keys["predict"] = {"input": data, "output": f"{outputs}/{name}.csv"}
    (directory / f"{name}.yaml").write_text(yaml.safe_dump(keys))


def benchmark_dags(airflow: AirflowClient, name: str, data: str) -> Iterator[Row]:
    for action in ("train", "predict", "evaluate"):
        step, form = f"{action} DAG", {"source": data} if action == "evaluate" else {}
        run = airflow.trigger_dag(f"trainshed_{action}_{name}", **form)
        cost, tasks = measure_dag_run(run), run.get_task_instances()
        if failed := [task for task, details in tasks.items() if details["state"] == "failed"]:
            print(*(run.get_task_log(task)[-2000:] for task in failed), sep="\n", file=sys.stderr)
            yield Row(name, step, cost, f"{FAILED}: {', '.join(failed)}")
            break
        print(
            *get_run_result(StorageContext.open(), run.get_trainshed_run_id()).format_lines(),
            sep="\n",
            file=sys.stderr,
        )
        seconds = {task: details["duration"] or 0 for task, details in tasks.items()}
        print(
            *(f"{task} {duration:.0f} s" for task, duration in seconds.items()),
            sep=", ",
            file=sys.stderr,
        )
        longest = max(seconds, key=seconds.get)
        yield Row(name, step, cost, f"longest task: `{longest}`, {seconds[longest]:.0f} s")


INTERFACES = {
    "command": benchmark_cli,
    "python": benchmark_python,
    "local": benchmark_local_runner,
    "pods": benchmark_pods,
}


def format_row(interface: str, row: Row) -> str:
    cells = ("" if value is None else f"{value:,.{int(value < 10)}f}" for value in row.cost)
    return f"| {' | '.join([interface, row.input, row.step, *cells, row.note])} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--input", action="append", choices=INPUTS)
    parser.add_argument("--interface", action="append", choices=INTERFACES)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sources = {
        name: ensure_input(options.directory.absolute(), name) for name in options.input or INPUTS
    }
    for name in [name for name in os.environ if name.startswith("TRAINSHED_")]:
        del os.environ[name]

    headers = ["Interface", "Input", "Step", "Seconds", "CPU", "Peak MB", "Output gap", "Note"]
    print(f"| {' | '.join(headers)} |\n|{' --- |' * len(headers)}", flush=True)
    failure_count = 0
    for interface in options.interface or ["command", "local"]:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["TRAINSHED_HOME"] = f"{directory}/.trainshed"
            for row in INTERFACES[interface](sources, Path(directory)):
                print(format_row(interface, row), flush=True)
                failure_count += row.note.startswith(FAILED)
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
