"""Garbage collection of stored files that no current or former champion or future run needs."""

from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import Connection, select, update

from trainshed.common.concurrency import map_in_threads
from trainshed.common.progress import track_progress
from trainshed.database.context import StorageContext
from trainshed.database.tables import candidates, get_utc_now, models, runs, steps
from trainshed.modalities import retention as data_garbage
from trainshed.modalities.snapshotting import open_complete_snapshot
from trainshed.pipeline.champion_scores import get_score_cache_key
from trainshed.pipeline.completion import abandon_run
from trainshed.pipeline.evaluations.log_retention import LOG_DIRECTORY, list_retained_log_keys
from trainshed.recipes import embeddings
from trainshed.recipes.settings import Settings
from trainshed.registry import journal
from trainshed.registry.versions import ModelVersion, list_versions
from trainshed.storage import StoreEntry
from trainshed.storage.base import DELETE_THREAD_COUNT

# A dead run that liveness checks cannot detect would otherwise block collection indefinitely.
ABANDONED_RUN_TIMEOUT = timedelta(days=14)
RETAINED_SUFFIXES = ("/report.html", "/suspects.csv")
GARBAGE_KINDS = {
    "runs": "losing candidates and checkpoints",
    "data": "old snapshots",
    "embeddings": "cached embeddings",
    "scores": "cached scores",
    LOG_DIRECTORY: "old prediction logs",
}


@dataclass
class GarbageReport:
    entries_by_kind: dict[str, list[StoreEntry]] = field(default_factory=dict)
    active_run_id: str | None = None
    """A running run that prevented collection for the project."""


def collect_garbage(context: StorageContext, project: str, *, remove: bool) -> GarbageReport:
    """List the project's unreferenced store entries, and delete them if `remove` is true."""
    abandoned_ids = find_abandoned_runs(context, project)
    for run_id in abandoned_ids if remove else ():
        abandon_run(context, run_id)
    # The lock blocks new runs and promotions until deletion completes.
    with journal.lock_project(context, project) as connection:
        project_runs = select(runs.c.id).where(runs.c.project == project)
        if active_run_id := connection.scalar(
            project_runs.where(runs.c.status == "running", runs.c.id.not_in(abandoned_ids))
        ):
            return GarbageReport(active_run_id=active_run_id)
        versions = get_retained_versions(context, connection, project)
        retained_keys = _get_retained_keys(context, project, versions)
        entries_by_kind = {
            kind: [
                entry
                for entry in context.store.list(f"projects/{project}/{prefix}")
                if entry.key not in retained_keys and not entry.key.endswith(RETAINED_SUFFIXES)
            ]
            for prefix, kind in GARBAGE_KINDS.items()
        }
        if remove:
            unretained_models = models.c.run.in_(project_runs) & models.c.id.not_in(
                [version.lineage.folder for version in versions]
            )
            _delete_keys(
                context,
                connection,
                [entry.key for entries in entries_by_kind.values() for entry in entries],
            )
            # After the deletion, so that SQLite has space for its journal on a full disk.
            connection.execute(update(models).where(unretained_models).values(removed=True))
    return GarbageReport({kind: entries for kind, entries in entries_by_kind.items() if entries})


def _delete_keys(context: StorageContext, lock_connection: Connection, keys: list[str]) -> None:
    with track_progress("Removing", len(keys)) as advance:
        for index, _ in enumerate(map_in_threads(context.store.delete, keys, DELETE_THREAD_COUNT)):
            advance(1)
            if index % 100 == 0:  # raises if the connection, and thus the lock, was lost
                lock_connection.execute(select(1))


def get_retained_versions(
    context: StorageContext, connection: Connection, project: str
) -> list[ModelVersion]:
    promoted_numbers = {
        event.version
        for event in journal.list_events(connection, project)
        if event.action == "promoted"
    }
    return [
        version
        for version in list_versions(context, project)
        if version.number in promoted_numbers or version.status == "pending"
    ]


def _get_retained_keys(
    context: StorageContext, project: str, versions: list[ModelVersion]
) -> set[str]:
    retained_keys = {
        f"{version.lineage.folder}/{name}"
        for version in versions
        for name in version.lineage.sha256
    }
    retained_keys |= {
        get_score_cache_key(version) for version in versions if version.status == "champion"
    }
    retained_keys |= list_retained_log_keys(context, project)
    snapshots = {version.lineage.snapshot for version in versions}
    snapshot_runs = select(runs).where(runs.c.project == project, runs.c.snapshot.is_not(None))
    if last_run := context.database.fetch_first(
        snapshot_runs.order_by(runs.c.started_at.desc()).limit(1)
    ):
        snapshots.add(last_run.snapshot)
        rows = context.database.fetch_rows(
            select(candidates).where(candidates.c.run == last_run.id)
        )
        if snapshot := open_complete_snapshot(context.store, project, last_run.snapshot):
            settings = [Settings.model_validate(row.settings) for row in rows if row.backbone]
            retained_keys |= embeddings.list_used_keys(context.store, snapshot, settings)
    return retained_keys | data_garbage.get_referenced_keys(context.store, project, snapshots)


def find_abandoned_runs(context: StorageContext, project: str) -> list[str]:
    cutoff = get_utc_now() - ABANDONED_RUN_TIMEOUT
    has_recent_step = (
        select(steps).where(steps.c.run == runs.c.id, steps.c.started_at > cutoff).exists()
    )
    stale_runs = select(runs.c.id).where(
        runs.c.project == project,
        runs.c.status == "running",
        runs.c.started_at < cutoff,
        ~has_recent_step,
    )
    return [run.id for run in context.database.fetch_rows(stale_runs)]
