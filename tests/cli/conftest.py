import io
import json
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from tests.images import write_shapes
from trainshed_cli.main import main

CLI_PATH = Path(sys.executable).with_name("trainshed")


class Workspace:
    """A working directory in which to run CLI commands."""

    def __init__(self, path):
        self.path = path

    def run_cli(self, *arguments, status=0, **variables):
        process = self.run_process(CLI_PATH, *arguments, **variables)
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr
        return process

    def run_in_process(self, *arguments, status=0):
        """Like `run_cli`, but without a new process, whose imports take up to seconds."""
        with (
            chdir(self.path),
            pytest.MonkeyPatch.context() as monkeypatch,
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as exit_info,
        ):
            monkeypatch.setattr(sys, "argv", ["trainshed", *arguments])
            main()
        assert exit_info.value.code == status, stderr.getvalue()
        return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())

    def run_json(self, *arguments):
        return json.loads(self.run_in_process(*arguments, "--json").stdout)

    def run_python(self, program, *arguments):
        process = self.run_process(sys.executable, "-c", program, *arguments)
        assert process.returncode == 0, process.stderr
        return process.stdout

    def run_process(self, *arguments, **variables):
        return subprocess.run(
            arguments, cwd=self.path, env=os.environ | variables, capture_output=True, text=True
        )


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A workspace in which `shapes.yaml` has been trained once with Keras."""
    workspace = Workspace(tmp_path_factory.mktemp("trained"))
    write_shapes(workspace.path / "my photos", per_class=50)
    workspace.run_in_process("init", "shapes", "--data", "my photos")
    workspace.arguments = ("run", "shapes.yaml", "--recipe=scratch", "--effort=quick", "--json")
    process = workspace.run_cli(*workspace.arguments)
    workspace.result, workspace.log = json.loads(process.stdout), process.stderr
    return workspace
