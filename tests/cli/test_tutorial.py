"""Run the code blocks of docs/tutorial.md in order."""

import csv
import json
import re
import shlex
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.images import draw_shape, write_shapes
from tests.support.servers import LOOPBACK, find_free_port, wait_until

ROOT = Path(__file__).parents[2]
DOCUMENTED_PORT = "8000"
# The default candidates need pretrained weights and minutes of CPU time.
SMALL_CANDIDATE = "effort: quick\ncandidates: [{recipe: scratch}]\n"


def parse_dags(workspace):
    """Parse the DAGs for the workspace's project files, instead of starting a scheduler."""
    process = workspace.run_process(
        *(sys.executable, ROOT / "tests/airflow/describe_dags.py", "dags.json", ROOT / "dags"),
        AIRFLOW_HOME=str(workspace.path / ".airflow"),
        TRAINSHED_PROJECTS=str(workspace.path),
    )
    assert process.returncode == 0, process.stderr
    return (workspace.path / "dags.json").read_text()


def run_command(workspace, command, port, request):
    """Run one documented command and return its standard output."""
    match shlex.split(command):
        case ["trainshed", "up"]:
            return parse_dags(workspace)
        case ["trainshed", *arguments]:
            return workspace.run_in_process(*arguments).stdout
        case ["python", script]:
            server = subprocess.Popen([sys.executable, script], cwd=workspace.path)
            request.addfinalizer(server.wait)
            request.addfinalizer(server.kill)
            address = (LOOPBACK, port)
            wait_until(lambda: socket.create_connection(address), script, 120, OSError).close()
            return ""
        case ["curl", "--data-binary", upload, url]:  # curl is not a dependency of the tests
            body = (workspace.path / upload.removeprefix("@")).read_bytes()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(url, body, timeout=120) as response:
                return response.read().decode()
    raise ValueError(f"Unsupported command in the tutorial: {command}")


def test_tutorial_trains_schedules_evaluates_and_serves_a_model(workspace, request):
    write_shapes(workspace.path / "photos", ("cat", "dog"), per_class=50)
    write_shapes(workspace.path / "audit", ("cat", "dog"), per_class=10, seed=1)
    (workspace.path / "incoming").mkdir()
    draw_shape("dog", 0, size=(60, 80), seed=2).save(workspace.path / "incoming/new.jpg")
    project_file = workspace.path / "pets.yaml"
    project_file.write_text(SMALL_CANDIDATE)
    port = find_free_port()
    page = (ROOT / "docs/tutorial.md").read_text().replace(DOCUMENTED_PORT, str(port))

    outputs = {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE):
        if language == "yaml":
            project_file.write_text(project_file.read_text() + block)
        elif language == "python":
            (workspace.path / "serve.py").write_text(block)
        elif language == "sh":
            for command in block.splitlines():
                name = command.removeprefix("trainshed ").split()[0]
                outputs[name] = run_command(workspace, command, port, request)

    assert "dog" in (workspace.path / "contact-sheet.html").read_text()
    assert "Nothing has changed" in outputs["run"]  # the second run
    assert "promoted" in outputs["status"]
    with (workspace.path / "labels.csv").open() as table:
        [prediction] = csv.DictReader(table)
    assert prediction["label"] == "dog" and "review" in prediction
    parsed = json.loads(outputs["up"])
    assert parsed["errors"] == {}
    timetable = parsed["dags"]["trainshed_train_pets"]["timetable"]["__var"]
    assert (timetable["expression"], timetable["timezone"]) == ("0 0 * * 0", "UTC")
    assert re.search(r"Version 1: accuracy .* on 20 examples", outputs["evaluate"])
    assert json.loads(outputs["curl"]) == {
        "label": "dog",
        "confidence": pytest.approx(float(prediction["confidence"]), abs=0.01),
    }
