import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import find_free_port
from trainshed.database.context import StorageContext
from trainshed.storage import open_store


@pytest.fixture
def run_doctor(tmp_path, s3_location, postgres_url, monkeypatch):
    monkeypatch.setenv("TRAINSHED_STORE", s3_location)
    monkeypatch.setenv("TRAINSHED_DB", postgres_url)
    command = [Path(sys.executable).with_name("trainshed"), "doctor"]
    return lambda: subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)


def test_doctor_passes_valid_installation_without_modifying_store(run_doctor, s3_location):
    result = run_doctor()
    assert result.returncode == 0 and result.stdout.count("ok ") == 2
    assert "empty" in result.stdout
    assert list(open_store(s3_location).list()) == []


def test_doctor_reports_unknown_schema_version_with_remedy(run_doctor):
    with StorageContext.open().database.transaction() as connection:
        connection.exec_driver_sql("UPDATE trainshed_version SET version_num = '9999'")
    result = run_doctor()
    assert result.returncode == 1 and "Upgrade Trainshed" in result.stdout


def test_doctor_reports_every_failure_without_leaking_passwords(run_doctor, tmp_path, monkeypatch):
    for name, value in {
        "AWS_SECRET_ACCESS_KEY": "planted-secret",
        "TRAINSHED_DB": f"postgresql://me:planted-secret@127.0.0.1:{find_free_port()}/records",
        "TRAINSHED_RUNNER": "kubernetes",
        "TRAINSHED_POD_IMAGE": "trainer",
        "TRAINSHED_POD_SECRET": "jobs",
        "KUBECONFIG": str(tmp_path / "none"),
        "KUBERNETES_SERVICE_HOST": "",
    }.items():
        monkeypatch.setenv(name, value)
    result = run_doctor()
    assert result.returncode == 1 and result.stdout.count("FAILED") == 5
    assert all(remedy in result.stdout for remedy in ("AWS_*", "TRAINSHED_DB", "KUBECONFIG"))
    assert "planted-secret" not in result.stdout + result.stderr
