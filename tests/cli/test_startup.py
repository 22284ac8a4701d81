"""`--version`, the help, and libraries that fail to import."""

import re
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from trainshed_cli.main import app


def test_version_is_that_of_pyproject(workspace):
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert workspace.run_cli("--version").stdout == f"trainshed {pyproject['project']['version']}\n"


@pytest.mark.parametrize("command", ["", *get_command(app).commands])
def test_help_shows_no_python_types(workspace, command):
    help_text = workspace.run_in_process(*command.split(), "--help").stdout
    assert "Usage" in help_text
    assert not re.findall(r"<bool>|list\[", help_text)


@pytest.mark.parametrize(
    ("command", "library"),
    [
        ("run --data . --name pets", "tensorflow"),
        ("demo", "tensorflow"),
        ("predict pets . -o labels.csv", "tensorflow"),
        ("status", "sqlalchemy"),
    ],
)
def test_import_failure_prints_one_message(workspace, command, library):
    package_directory = workspace.path / "site" / library
    package_directory.mkdir(parents=True)
    (package_directory / "__init__.py").write_text("import math\nmath.removed_function")
    result = workspace.run_cli(*command.split(), status=1, PYTHONPATH=str(workspace.path / "site"))
    message, hint = result.stderr.splitlines()
    assert f"{library} failed with AttributeError: module 'math' has no attribute" in message
    assert "constraints.txt" in hint
