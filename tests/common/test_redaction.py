import pytest

from trainshed.common.environment import resolve_location
from trainshed.common.errors import InputError
from trainshed.common.progress import log_progress
from trainshed.common.redaction import redact_secrets
from trainshed.database.connection import Database
from trainshed.project.definition import Project
from trainshed.storage import open_store


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://AKIA:hunter/2+x@bucket/data", "s3://AKIA:***@bucket/data"),
        ("mysql://me:a@hunter@db.invalid/x", "mysql://me:***@db.invalid/x"),
        ("mysql://db.invalid/x?password=hunter", "mysql://db.invalid/x?password=***"),
        ("https://hunter@host.invalid/t.csv", "https://***@host.invalid/t.csv"),
        ("s3://b/t.csv?X-Amz-Signature=hunter&a=1", "s3://b/t.csv?X-Amz-Signature=***&a=1"),
    ],
)
def test_url_credentials_are_masked_and_rejected_before_they_are_recorded(url, expected, tmp_path):
    assert redact_secrets(f"Cannot read {url} now") == f"Cannot read {expected} now"
    for resolve in (
        resolve_location,
        lambda url: Project(name="p", data=url).resolve_paths(tmp_path),
    ):
        with pytest.raises(InputError, match="contains credentials") as raised:
            resolve(url)
        assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    "location",
    [
        "s3://bucket/logo@2x.png",
        "s3://bucket/10:30/a@b",
        "http://host.invalid:9000/a@b",
        "/a?key=1",
    ],
)
def test_ordinary_locations_are_unchanged(location):
    assert redact_secrets(location) == resolve_location(location) == location


def test_malformed_token_is_masked_in_logs(monkeypatch, capsys):
    token = "hunter-0123456789\nhunter"
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    log_progress(f"Invalid header value {token.encode()!r}\nSent {token.split()[0]}.")
    assert capsys.readouterr().err == "Invalid header value ***\nSent ***.\n"


@pytest.mark.parametrize("password", ["a@hunter", "a@hunter/b", "a@hunter?b", "a@hunter:1/b"])
def test_database_password_with_unescaped_at_sign_is_not_echoed(password):
    with pytest.raises(InputError, match="%40") as raised:
        Database(f"mysql://me:{password}@db.invalid/records")
    assert "hunter" not in str(raised.value)


def test_error_message_is_redacted():
    assert str(InputError("Cannot read s3://a:hunter@b/c")) == "Cannot read s3://a:***@b/c"


@pytest.mark.parametrize("variable", ["AWS_SESSION_TOKEN", "TRAINSHED_AWS_SESSION_TOKEN"])
def test_malformed_session_token_is_rejected_before_any_request(variable, monkeypatch):
    monkeypatch.setenv(variable, "hunter\n2")
    with pytest.raises(InputError, match=f"{variable} contains a line break") as raised:
        open_store("s3://bucket/prefix")
    assert "hunter" not in f"{raised.value} {raised.value.__cause__}"
