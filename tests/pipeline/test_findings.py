import json
from functools import partial

import pytest
from sqlalchemy import text

from tests.pipeline.harness import local_storage_only
from tests.pipeline.parcels import generate_parcels, write_rows
from tests.pipeline.test_tables_and_targets import read_report
from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.pipeline.attempts import run_step
from trainshed.registry import champions
from trainshed.results.findings import list_run_findings
from trainshed.results.overview import get_project_details
from trainshed_cli import status
from trainshed_jobs.steps import training

BLOCKING_FINDING = Finding(
    kind="leaking_column", subject="weight", message="It leaks.", blocks_promotion=True
)


@pytest.fixture
def run_training(pipeline, tmp_path):
    rows = [row | {"<b>memo": ""} for row in generate_parcels(300)]
    rows[0]["size"] = ""
    data = write_rows(tmp_path / "a.csv", rows)

    def run_training(accept=(), **keys):
        accept = [*accept, {"kind": "leaking_column", "subject": "length (cm)"}]
        return pipeline.run_training(**{"data": data, "label": "size", "accept": accept} | keys)

    return run_training


def get_identities(result):
    return [(finding.kind, finding.subject) for finding in result.findings]


def test_findings_are_the_same_in_every_output(run_training, context, capsys, monkeypatch):
    result = run_training(ignore=["length (cm)"], approval=True, label="load")
    assert get_identities(result) == [
        ("leaking_column", "weight"),
        ("empty_column", "<b>memo"),
        ("approval_required", ""),
    ]
    expected = json.loads(result.model_dump_json())["findings"]
    assert list(expected[0]) == ["kind", "subject", "message", "remedy", "blocks_promotion"]
    view_rows = context.database.fetch_rows(text("SELECT * FROM findings"))
    assert set(map(Finding.model_validate, view_rows)) == set(result.findings)

    log = capsys.readouterr().err
    monkeypatch.setattr(status, "open_storage_context", lambda: context)
    status.status("shapes", as_json=True)
    assert json.loads(capsys.readouterr().out)["findings"] == expected
    status.status("shapes")
    status_text, report_text = capsys.readouterr().out, read_report(result, context).text
    for finding in result.findings:
        assert log.count(str(finding)) == status_text.count(str(finding)) == 1
        assert str(finding) in result.format_lines()
        assert f"{finding.message} {finding.remedy}" in report_text


def test_unchanged_run_repeats_findings_until_the_version_is_approved(run_training, context):
    first, second = run_training(approval=True), run_training(approval=True)
    assert (second.status, second.findings) == ("unchanged", first.findings)
    assert get_identities(first)[-2:] == [("skipped_inputs", ""), ("approval_required", "")]
    champions.promote_version(context, "shapes", 1, actor="user", reason="reviewed")
    assert run_training(approval=True).findings == first.findings[:-1]


def test_blocking_finding_leaves_first_model_pending_until_accepted(
    run_training, pipeline, monkeypatch
):
    train = training.run_train_step

    def train_with_finding(attempt):
        attempt.record_findings([BLOCKING_FINDING])
        train(attempt)

    monkeypatch.setattr(training, "run_train_step", train_with_finding)
    for accept in ([], [{"kind": "leaking_column", "subject": "depot"}]):
        result = run_training(accept=accept)
        assert (result.status, result.gate.decision) == ("succeeded", "pending")
        assert "the finding leaking_column for subject 'weight'" in result.gate.reason
        assert result.findings.count(BLOCKING_FINDING) == 1
    result = run_training(accept=[{"kind": "leaking_column", "subject": "weight"}])
    assert result.gate.decision == "promoted" and BLOCKING_FINDING not in result.findings
    assert BLOCKING_FINDING in run_training().findings
    assert pipeline.trained_candidates == ["mlp"]


@local_storage_only
def test_gate_reason_is_accepted_per_name(run_training):
    run_training(ignore=["depot", "load"])
    assert ("columns_changed", "depot, load") in get_identities(run_training())
    accept = [{"kind": "columns_changed", "subject": "depot"}]
    assert ("columns_changed", "load") in get_identities(run_training(accept=accept))
    assert run_training(accept=["columns_changed"]).gate.decision == "kept"


@local_storage_only
def test_prediction_records_findings(run_training, pipeline, context, tmp_path):
    training_findings = run_training().findings
    rows = [row for row in generate_parcels(400, seed=1) if row["size"] == "large"]
    rows[0]["weight"] = "heavy"
    (inputs := tmp_path / "new").mkdir()
    write_rows(inputs / "b.csv", rows)
    (inputs / "b.xlsx").write_text("not a table")
    result = pipeline.run_prediction(inputs, tmp_path / "out.csv")
    kinds = [finding.kind for finding in result.findings]
    assert kinds == ["ignored_files", "unreadable_inputs"]
    details = get_project_details(context.database, "shapes")
    assert details["findings"] == training_findings + result.findings
    run_training(accept=["ignored_files"])
    assert pipeline.run_prediction(inputs, tmp_path / "out.csv").findings == result.findings[1:]


def test_retry_replaces_findings_and_unknown_kind_is_rejected(pipeline, context):
    run_id = pipeline.plan_run()

    def record_findings(message, attempt):
        attempt.record_findings([Finding(kind="drift", subject="a\0\udc80", message=message)])
        attempt.record_findings([Finding(kind="unregistered", message=message)])

    for message in ("first", "second"):
        with pytest.raises(InputError, match="Unknown finding kind 'unregistered'"):
            run_step(context, run_id, "snapshot", "", partial(record_findings, message))
    assert [item.message for item in list_run_findings(context.database, run_id)] == ["second"]
