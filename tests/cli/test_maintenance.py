import io
import os
import shutil

import pytest


@pytest.fixture
def home(trained, workspace):
    """A copy of the trained project's home, in `workspace`."""
    return shutil.copytree(trained.path / ".trainshed", workspace.path / ".trainshed")


def test_corrupt_database_is_reported_and_recovered(workspace, home):
    run = workspace.run_in_process
    assert "ok      project shapes" in run("doctor").stdout
    os.truncate(home / "records.db", (home / "records.db").stat().st_size // 2)
    assert "trainshed recover" in run("doctor", status=1).stdout
    assert "trainshed recover" in workspace.run_cli("status", status=1).stderr
    assert "the champion is version 1" in run("recover").stdout
    assert "nothing to repair" in run("recover", "shapes").stdout


def test_commands_refuse_outdated_database(workspace, home):
    (home / "records.db").unlink()
    for arguments in ("status", "status shapes", "export shapes out", "gc shapes"):
        process = workspace.run_in_process(*arguments.split(), status=2)
        assert "trainshed recover shapes" in process.stderr
    assert "FAILED  project shapes" in workspace.run_in_process("doctor", status=1).stdout


def test_delete_lists_and_asks(workspace, home, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert "champion.json: 1 file" in workspace.run_in_process("delete", "shapes", status=1).stdout
    assert workspace.run_json("status", "shapes")["champion"]["version"] == 1
    workspace.run_in_process("delete", "shapes")
    assert workspace.run_json("status") == {"projects": []}
    assert not (home / "store/projects/shapes").exists()
