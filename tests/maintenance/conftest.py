import pytest

from tests.maintenance.growing_project import GrowingProject
from tests.pipeline.conftest import context, pipeline

__all__ = ["context", "pipeline"]


@pytest.fixture(params=["table"])
def project(request, pipeline, monkeypatch):
    """A project whose version 2 replaced version 1, with a backup made after each."""
    monkeypatch.setattr("trainshed.reporting.render_report", lambda *_, **__: "<html></html>")
    monkeypatch.setattr("trainshed_jobs.explain.report.explain_table_model", lambda *_: {})
    return GrowingProject(pipeline, request.param)
