"""Test the wheel without reinstalling its dependencies."""

import shlex
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "trainshed": "src",
    "trainshed_cli": "src",
    "trainshed_airflow": "plugins",
    "trainshed_jobs": "training_images",
}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(command, cwd=ROOT, check=True)
    [wheel] = directory.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(directory / "site")
    return directory / "site"


def list_files(directory):
    paths = (file for file in directory.rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(directory) for file in paths if file.is_file()}


def run_cli(site_directory, directory, *arguments, missing_modules=()):
    """Run the wheel's CLI as if `missing_modules` were not installed."""
    program = f"""
import sys
sys.path.insert(0, {str(site_directory)!r})
sys.modules.update(dict.fromkeys({missing_modules!r}))
from trainshed_cli import main
assert main.__file__.startswith(sys.path[0])
main.main()
"""
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_wheel_contains_all_package_and_dag_files(site_directory):
    for package, source_root in PACKAGES.items():
        assert list_files(site_directory / package) == list_files(ROOT / source_root / package)
    [dags] = site_directory.glob("*.data/data/share/trainshed/dags")
    shipped = {file.name for file in list_files(dags)}
    assert shipped == {".airflowignore", *(file.name for file in ROOT.glob("dags/*.py"))}
    [entry_points] = site_directory.glob("*.dist-info/entry_points.txt")
    assert "[airflow.plugins]" in entry_points.read_text()


def test_wheel_does_not_require_itself(site_directory):
    [metadata] = site_directory.glob("*.dist-info/METADATA")
    requirements = message_from_bytes(metadata.read_bytes()).get_all("Requires-Dist")
    assert [line for line in requirements if line.startswith("trainshed")] == []
    assert any(line.startswith("keras") and "'all'" in line for line in requirements)


def test_wheel_migrations_create_schema(site_directory, tmp_path):
    assert "schema is at revision" in run_cli(site_directory, tmp_path, "migrate").stdout


@pytest.mark.parametrize(
    ("arguments", "missing_module", "extra", "package"),
    [
        ("run --data . --name pets", "keras", "train", "tensorflow"),
        ("demo", "airflow", "airflow", "apache-airflow"),
        ("export pets out", "tf2onnx", "onnx", "onnxruntime"),
    ],
)
def test_missing_extra_prints_install_command(
    site_directory, tmp_path, arguments, missing_module, extra, package
):
    process = run_cli(
        site_directory, tmp_path, *arguments.split(), missing_modules=[missing_module]
    )
    message, command = process.stderr.splitlines()
    assert process.returncode == 1 and f"trainshed[{extra}]" in message
    arguments = shlex.split(command)
    assert sys.executable in arguments and "install" in arguments
    assert any(word.startswith(package) for word in arguments)
    assert not [word for word in arguments if word.startswith("trainshed")]
