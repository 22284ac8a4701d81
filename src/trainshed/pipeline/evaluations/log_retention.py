"""Where prediction logs and their joined labels are stored, and for how long."""

from datetime import timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, select

from trainshed.database.context import StorageContext
from trainshed.database.tables import get_utc_now, runs
from trainshed.pipeline.attempts import Attempt
from trainshed.storage.base import compute_file_sha256

LOG_RETENTION = timedelta(days=180)
LOG_DIRECTORY = "predictions"


def get_log_prefix(project: str, run_id: str) -> str:
    return f"projects/{project}/{LOG_DIRECTORY}/{run_id}"


def store_prediction_log(attempt: Attempt, file: Path) -> dict[str, str]:
    """Upload a prediction job's log, and return its `key` and `sha256`."""
    prefix = get_log_prefix(attempt.project, attempt.run_id)
    key = f"{prefix}/{attempt.part}-{attempt.number}.parquet"
    attempt.context.store.upload(key, file)
    return {"key": key, "sha256": compute_file_sha256(file)}


def build_retained_run_filter(project: str) -> ColumnElement[bool]:
    is_recent = runs.c.started_at > get_utc_now() - LOG_RETENTION
    return (runs.c.project == project) & (runs.c.kind == "predict") & is_recent


def list_retained_log_keys(context: StorageContext, project: str) -> set[str]:
    rows = context.database.fetch_rows(select(runs.c.id).where(build_retained_run_filter(project)))
    prefixes = {get_log_prefix(project, row.id) for row in rows}
    entries = context.store.list(f"projects/{project}/{LOG_DIRECTORY}")
    return {entry.key for entry in entries if entry.key.rpartition("/")[0] in prefixes}
