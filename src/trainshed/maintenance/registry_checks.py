"""Checks of the stored files that the database references."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from sqlalchemy import Executable, select, update

from trainshed.common.errors import InputError
from trainshed.config.policy import PredictionPolicy
from trainshed.database.context import StorageContext
from trainshed.database.tables import models, projects, runs
from trainshed.maintenance.fault import Fault
from trainshed.pipeline.completion import abandon_run
from trainshed.pipeline.garbage_collection import get_retained_versions
from trainshed.registry import champions, journal
from trainshed.registry.policy import get_policy_key, read_policy, write_policy
from trainshed.registry.versions import MODEL_FILE
from trainshed.results.run_request import get_training_request
from trainshed.storage import Store


def is_database_behind(context: StorageContext, project: str) -> bool:
    stored_count, recorded_count = journal.compare_histories(context, project)
    return stored_count > recorded_count


def check_history(context: StorageContext, project: str) -> Iterator[Fault]:
    store = context.store
    stored_count, recorded_count = journal.compare_histories(context, project)
    if recorded_count and not (stored_count or any(store.list(f"projects/{project}/runs"))):
        # Far more likely a wrong TRAINSHED_STORE than a loss, so no version is recorded as lost.
        raise InputError(
            f"{store.get_url()} has no models or history of {project!r}. Correct TRAINSHED_STORE, "
            f"or run `trainshed delete {project}` to remove the project from the database too."
        )
    if stored_count > recorded_count:
        yield Fault(
            f"The database has {recorded_count} of the {stored_count} events in the store.",
            "Replayed the others. The curves and scores of their runs are only in the reports.",
            partial(_replay_history, context, project),
        )
    for key, content in journal.find_damaged_events(context, project).items():
        yield Fault(
            f"{store.get_url(key)} is missing or damaged.",
            "Rewrote it from the database.",
            partial(store.write, key, content),
        )


def check_project_file_marker(context: StorageContext, project: str) -> Iterator[Fault]:
    key = journal.get_project_file_marker_key(project)
    row = context.database.fetch_first(select(projects).where(projects.c.name == project))
    if row and row.has_file and not context.store.exists(key):
        repair = partial(context.store.write, key, b"")
        yield Fault(f"{context.store.get_url(key)} is missing.", "Rewrote it.", repair)


def check_policy(context: StorageContext, project: str) -> Iterator[Fault]:
    """A readable policy is kept: it may come from a run that an outdated database lacks."""
    store, key = context.store, get_policy_key(project)
    read_runs = select(runs.c.id).where(
        runs.c.project == project, runs.c.kind == "train", runs.c.snapshot.is_not(None)
    )
    last_run = context.database.fetch_first(
        read_runs.where(runs.c.status != "running").order_by(runs.c.started_at.desc()).limit(1)
    )
    expected = (
        PredictionPolicy.from_project(get_training_request(context, last_run.id).project)
        if last_run
        else PredictionPolicy()
    )
    with suppress(InputError):
        if read_policy(store, project) == expected or store.exists(key):
            return
    yield Fault(
        f"{store.get_url(key)} is missing or damaged.",
        f"Rewrote it from run {last_run.id}." if last_run else "Reset it until the next run.",
        partial(write_policy, store, project, expected),
    )


def check_models(context: StorageContext, project: str) -> Iterator[Fault]:
    is_intact = cache(partial(_has_checksum, context.store))
    with context.database.transaction(writes=False) as connection:
        retained_versions = get_retained_versions(context, connection, project)
    lost_numbers = []
    for version in (item for item in retained_versions if item.status != "lost"):
        lineage = version.lineage
        if not is_intact(lineage.model_key, lineage.sha256[MODEL_FILE]):
            lost_numbers.append(version.number)
        elif version.status == "champion":
            for name, sha256 in lineage.sha256.items():
                if not is_intact(key := f"{lineage.folder}/{name}", sha256):
                    yield Fault(
                        f"{context.store.get_url(key)} is missing or damaged.",
                        "The champion still works, but checks that need this file, such as for "
                        "drift, are left out. Restore the file, or promote another version.",
                    )
    if lost_numbers:
        yield Fault(
            f"The model of version {', '.join(map(str, lost_numbers))} is missing or damaged.",
            "Recorded it as lost. If it was the champion, the previous one, if any, replaces it.",
            partial(_record_lost_versions, context, project, lost_numbers),
        )
    query = select(models).join(runs).where(runs.c.project == project, ~models.c.removed)
    for model in context.database.fetch_rows(query):
        if not is_intact(key := f"{model.id}/{MODEL_FILE}", model.sha256[MODEL_FILE]):
            statement = update(models).where(models.c.id == model.id).values(removed=True)
            yield Fault(
                f"{context.store.get_url(key)} is missing or damaged.",
                "Recorded it as removed; a run that needs it trains it again.",
                partial(_execute_statement, context, statement),
            )


def check_champion_json(context: StorageContext, project: str) -> Iterator[Fault]:
    if any(check_policy(context, project)):  # its content depends on the policy
        return
    if any(journal.compare_histories(context, project)) and not champions.is_champion_published(
        context, project
    ):
        url = context.store.get_url(champions.get_champion_key(project))
        yield Fault(
            f"{url} does not match the database.",
            "Brought it up to date.",
            partial(champions.publish_champion, context, project),
        )


def check_reports(context: StorageContext, project: str) -> Iterator[Fault]:
    query = select(runs.c.id, runs.c.report).where(runs.c.project == project, runs.c.report != "")
    store = context.store
    for run in context.database.fetch_rows(query):
        run_id, key = run.id, run.report
        if not (store.exists(key) and b"</html>" in store.read(key)):
            statement = update(runs).where(runs.c.id == run_id).values(report=None)
            yield Fault(
                f"{store.get_url(key)} is missing or truncated.",
                f"Recorded that run {run_id} has no report.",
                partial(_execute_statement, context, statement),
            )


def _replay_history(context: StorageContext, project: str) -> None:
    journal.recover_history(context, project)
    # These were in progress when the backup was made. No step runs against an outdated database.
    open_runs = select(runs.c.id).where(runs.c.project == project, runs.c.status == "running")
    for run in context.database.fetch_rows(open_runs):
        abandon_run(context, run.id)


def _record_lost_versions(context: StorageContext, project: str, numbers: list[int]) -> None:
    # Without fingerprints, the next run trains although nothing else has changed.
    _execute_statement(
        context, update(runs).where(runs.c.project == project).values(fingerprint=None)
    )
    champions.record_lost_versions(context, project, numbers)


def _execute_statement(context: StorageContext, statement: Executable) -> None:
    with context.database.transaction() as connection:
        connection.execute(statement)


def _has_checksum(store: Store, key: str, sha256: str) -> bool:
    """Unlike `Store.has_checksum`, leave no local copy: all models may not fit on the disk."""
    return store.exists(key) and hashlib.sha256(store.read(key)).hexdigest() == sha256
