import csv
import json
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.cli.conftest import CLI_PATH
from tests.images import write_shapes


def get_imported_modules(process):
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def test_run_json_matches_contract(trained):
    result = trained.result
    [candidate] = result["candidates"]
    assert (result["winner"], result["gate"]["decision"]) == ("scratch", "promoted")
    assert (candidate["recipe"], candidate["reused"]) == ("scratch", False)
    assert candidate["parameters"] > 1000
    assert min(candidate[split]["accuracy"] for split in ("validation", "test")) > 0.9
    assert candidate["epochs"] and candidate["hardware"]["cpus"]
    assert (result["snapshot"]["classes"], result["snapshot"]["skipped"]) == (
        ["disc", "square"],
        [],
    )
    with Path(result["snapshot"]["index"]).open() as index:
        assert (
            Counter(row["split"] for row in csv.DictReader(index)) == result["snapshot"]["counts"]
        )
    assert Path(candidate["model"]).is_file() and Path(result["report"]).is_file()


def test_log_has_no_ansi_codes_or_tensorflow_messages(trained):
    assert "Training scratch" in trained.log
    assert not [
        word for word in ("\x1b", "absl", "cuda", "oneDNN", "Warning") if word in trained.log
    ]


def test_an_unchanged_run_imports_no_keras(trained):
    process = trained.run_cli(*trained.arguments, PYTHONPROFILEIMPORTTIME="1")
    assert json.loads(process.stdout)["status"] == "unchanged"
    assert "numpy" in get_imported_modules(process)
    assert not get_imported_modules(process) & {"keras", "tensorflow", "sklearn"}


def test_status_shows_champion_without_heavy_imports(trained):
    [project] = trained.run_json("status")["projects"]
    assert (project["project"], project["champion"]["version"]) == ("shapes", 1)
    process = trained.run_cli("status", "shapes", PYTHONPROFILEIMPORTTIME="1")
    assert "1 (scratch)" in process.stdout and trained.result["report"] in process.stdout
    assert not get_imported_modules(process) & {"numpy", "boto3", "alembic"}


def test_init_never_overwrites(trained):
    process = trained.run_in_process("init", "shapes", "--data", "my photos", status=2)
    assert "shapes.yaml already exists" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "either a project file, or --data and --name"),
        ("run missing.yaml", "missing.yaml: No such file"),
        ("run --data missing --name pets", "missing"),
        ("run --data . --name Pets", "name: expected up to 50"),
        ("run --data . --name pets --recipe best", "recipes[0]: expected 'scratch'"),
        ("status pets", "no project 'pets'"),
        ("predict pets . -o out.csv", "has no champion"),
        ("promote pets 1", "has no version 1"),
        ("weights vgg99", "no backbone 'vgg99'"),
        ("recover pets", "no project 'pets'"),
        ("delete pets --yes", "no project 'pets'"),
        ("rollback ../pets", "not a valid project name"),
    ],
)
def test_invalid_input_exits_with_status_2_and_message(workspace, arguments, message):
    assert message in workspace.run_in_process(*arguments.split(), status=2).stderr
    assert workspace.run_json("status") == {"projects": []}
    assert not list(workspace.path.glob(".trainshed/store/projects/*"))


def test_input_error_sets_process_exit_status(workspace):
    assert "no backbone 'vgg99'" in workspace.run_cli("weights", "vgg99", status=2).stderr


@pytest.mark.parametrize(
    ("stop_signal", "error"),
    [(signal.SIGTERM, "Interrupted."), (signal.SIGKILL, "The run was stopped before it finished.")],
)
def test_signalled_run_is_marked_failed(workspace, stop_signal, error):
    write_shapes(workspace.path / "photos")

    def get_last_run():
        return json.loads(workspace.run_cli("status", "shapes", "--json").stdout)["last_run"]

    command = [
        CLI_PATH,
        "run",
        "--data=photos",
        "--name=shapes",
        "--recipe=scratch",
        "--epochs=9999",
    ]
    with subprocess.Popen(command, cwd=workspace.path, stderr=subprocess.PIPE) as process:
        assert any(b"Training scratch" in line for line in process.stderr)
        status_before_signal = get_last_run()["status"]
        process.send_signal(stop_signal)
        assert process.wait(60) != 0
    run = get_last_run()
    assert (status_before_signal, run["status"], run["error"]) == ("running", "failed", error)
    assert not list(workspace.path.glob(".trainshed/*.running"))
