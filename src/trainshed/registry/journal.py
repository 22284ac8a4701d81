"""A project's version history, as a sequence of numbered events.

Each event is committed to the database, then copied to the store. The copies detect a database or a
store that was restored from a backup, and are replayed to recover a database.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby
from typing import Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import ColumnElement, Connection, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from trainshed.common.errors import InputError
from trainshed.config.base import NAME_PATTERN
from trainshed.database.context import StorageContext
from trainshed.database.tables import escape_for_database, get_utc_now, history, projects, versions
from trainshed.registry.versions import Lineage, VersionStatus, get_champion
from trainshed.storage import Store

VersionAction = Literal[
    "promoted", "kept", "pending", "rejected", "superseded", "rolled_back", "lost", "restored"
]
STATUS_AFTER_ACTION: dict[VersionAction, VersionStatus] = {
    "promoted": "champion",
    "rolled_back": "champion",
    "pending": "pending",
    "kept": "rejected",
    "rejected": "rejected",
    "superseded": "superseded",
    "lost": "lost",
    "restored": "champion",
}
RECOVERY_ACTOR = "trainshed recover"


class VersionEvent(BaseModel, frozen=True, from_attributes=True):
    format: Literal[1] = 1
    sequence: int
    action: VersionAction
    version: int
    """For a rollback, the restored version."""
    who: str
    why: str
    at: datetime
    lineage: Lineage | None = None
    """Present in the event that creates the version."""


def list_events(connection: Connection, project: str) -> list[VersionEvent]:
    """Return the project's events, oldest first, without lineage."""
    query = select(history).where(history.c.project == project).order_by(history.c.sequence)
    return [VersionEvent.model_validate(row) for row in connection.execute(query)]


def get_champion_stack(events: list[VersionEvent]) -> list[int]:
    """Return the rollback stack of version numbers; the last is the current champion."""
    stack: list[int] = []
    for event in events:
        if event.action == "promoted":
            stack.append(event.version)
        elif event.action == "rolled_back":
            stack[-1:] = [event.version]
        elif event.action == "lost":
            stack = [number for number in stack if number != event.version]
        stack = [number for number, _ in groupby(stack)]
    return stack


def get_overruled_versions(events: list[VersionEvent]) -> set[int]:
    """Return the versions that a user rejected or replaced and has not restored since."""
    overruled_numbers: set[int] = set()
    seen_numbers: set[int] = set()
    champion_numbers: set[int] = set()
    for event in events:
        if event.action == "rejected":
            overruled_numbers.add(event.version)
        elif event.action in ("promoted", "rolled_back"):
            if event.version in seen_numbers:  # the gate promotes only new versions
                overruled_numbers = (overruled_numbers | champion_numbers) - {event.version}
            champion_numbers = {event.version}
        elif event.action == "restored":
            champion_numbers = {event.version}
        seen_numbers.add(event.version)
    return overruled_numbers


def is_champion_restored(events: list[VersionEvent]) -> bool:
    """Return whether the champion is a former one, restored by rollback or re-promotion."""
    *previous, latest = (
        event.version for event in events if event.action in ("promoted", "rolled_back")
    )
    return latest in previous


def get_project_file_marker_key(project: str) -> str:
    """Return the store key whose presence marks the name as owned by a project file."""
    return f"projects/{project}/has-project-file"


@contextmanager
def lock_project(
    context: StorageContext, project: str, *, is_checked: bool = True
) -> Iterator[Connection]:
    """Open a transaction holding the project lock, and call `check_consistency` if `is_checked`."""
    _check_name(project)
    with context.database.transaction() as connection:
        upsert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
        # `key_share` gives FOR NO KEY UPDATE, which lets others insert rows that refer to it.
        lock = select(projects).where(projects.c.name == project).with_for_update(key_share=True)
        while not connection.execute(lock).first():
            connection.execute(
                upsert(projects).values(name=project, has_file=False).on_conflict_do_nothing()
            )
        if is_checked:
            check_consistency(context, project)
        yield connection


def check_consistency(context: StorageContext, project: str) -> None:
    """Raise `InputError` if the database or the store has lost versions that the other has.

    It costs one listing and one small read, and needs no lock.
    """
    stored_count, recorded_count = compare_histories(context, project)
    if stored_count > recorded_count:
        raise InputError(
            f"The store has versions of {project!r} that are missing from the database, which "
            "is new or was restored from an older backup. Nothing was changed. Correct "
            f"TRAINSHED_DB, or run `trainshed recover {project}` to restore them."
        )
    # A crash before publishing also leaves the store behind, but never without the model.
    champion = get_champion(context, project) if stored_count < recorded_count else None
    if champion and not context.store.exists(champion.lineage.model_key):
        raise InputError(
            f"The database has versions of {project!r} that are missing from the store, which "
            "is new or was restored from an older backup. Nothing was changed. Correct "
            f"TRAINSHED_STORE, or run `trainshed recover {project}` to continue without them."
        )


def compare_histories(context: StorageContext, project: str) -> tuple[int, int]:
    """Return the last sequence number in the store and in the database.

    Raise `InputError` if the newest readable event that both have differs.
    """
    _check_name(project)
    # List first: an event is committed before it is copied, so a writer causes no false alarm.
    sequences = _list_stored_sequences(context.store, project)
    with context.database.transaction(writes=False) as connection:
        events = list_events(connection, project)
    for event in reversed(events):
        if event.sequence in sequences and (
            stored_event := _read_event(context.store, project, event.sequence)
        ):
            if stored_event.model_copy(update={"lineage": None}) != event:
                raise InputError(
                    f"The database and the store have different histories of {project!r}. "
                    "Nothing was changed. Correct TRAINSHED_DB or TRAINSHED_STORE."
                )
            break
    return max(sequences, default=0), len(events)


def append_event(
    connection: Connection,
    project: str,
    action: VersionAction,
    version: int | Lineage,
    actor: str,
    reason: str,
) -> int:
    """Record an event and return its version number. A `Lineage` creates a new version."""
    event_count, last_version = connection.execute(
        select(func.count(), func.max(history.c.version)).where(history.c.project == project)
    ).one()
    event = VersionEvent(
        sequence=event_count + 1,
        action=action,
        version=version if isinstance(version, int) else (last_version or 0) + 1,
        lineage=None if isinstance(version, int) else version,
        who=escape_for_database(
            actor
        ),  # escaped here so that the stored copy equals the database row
        why=escape_for_database(reason),
        at=get_utc_now(),
    )
    _apply_event(connection, project, event)
    return event.version


def copy_events_to_store(context: StorageContext, connection: Connection, project: str) -> None:
    """Write the events that the store lacks."""
    sequences = _list_stored_sequences(context.store, project)
    for event in _list_complete_events(connection, project, exclude=sequences):
        context.store.create(get_event_key(project, event.sequence), _encode_event(event))


def find_damaged_events(context: StorageContext, project: str) -> dict[str, bytes]:
    """Return the correct content of each history file that is missing or damaged, by key."""
    with context.database.transaction(writes=False) as connection:
        events = _list_complete_events(connection, project)
    return {
        get_event_key(project, event.sequence): _encode_event(event)
        for event in events
        if _read_event(context.store, project, event.sequence) != event
    }


def recover_history(context: StorageContext, project: str) -> int:
    """Replay the stored events that the database lacks, and return their count."""
    with lock_project(context, project, is_checked=False) as connection:
        stored_count, recorded_count = compare_histories(context, project)
        if not (stored_count or recorded_count):
            raise InputError(f"{context.store.get_url()} has no versions of {project!r}.")
        sequences = range(recorded_count + 1, stored_count + 1)
        for sequence in sequences:
            event = _read_event(context.store, project, sequence)
            numbers = set(
                connection.scalars(select(versions.c.number).where(versions.c.project == project))
            )
            if not (event and (event.lineage or event.version in numbers)):
                # The last event may have created a version, whose number must not be reused.
                unknown_number = max(numbers, default=0) + 1 if sequence == stored_count else 0
                event = VersionEvent(
                    sequence=sequence,
                    action="lost",
                    version=event.version if event else unknown_number,
                    who=RECOVERY_ACTOR,
                    why="This event or its version is in neither the database nor the store.",
                    at=get_utc_now(),
                )
                context.store.write(get_event_key(project, sequence), _encode_event(event))
            _apply_event(connection, project, event)
        if context.store.exists(get_project_file_marker_key(project)):
            connection.execute(
                update(projects).where(projects.c.name == project).values(has_file=True)
            )
    return len(sequences)


def get_event_key(project: str, sequence: int) -> str:
    return f"projects/{project}/history/{sequence:06}.json"


def _check_name(project: str) -> None:
    if not re.fullmatch(NAME_PATTERN, project):  # the name becomes part of store keys
        raise InputError(f"{project!r} is not a valid project name.")


def _list_stored_sequences(store: Store, project: str) -> set[int]:
    keys = (entry.key for entry in store.list(f"projects/{project}/history"))
    return {int(match[1]) for key in keys if (match := re.search(r"/history/(\d+)\.json$", key))}


def _read_event(store: Store, project: str, sequence: int) -> VersionEvent | None:
    """Return a stored event, or None if its file is missing or damaged."""
    key = get_event_key(project, sequence)
    try:
        document = json.loads(store.read(key))
    except (FileNotFoundError, ValueError):
        return None
    if isinstance(document, dict) and document.get("format", 1) != 1:
        raise InputError(f"{store.get_url(key)} was written by a newer Trainshed. Upgrade it.")
    try:
        event = VersionEvent.model_validate(document)
    except ValidationError:
        return None
    return event if event.sequence == sequence else None


def _encode_event(event: VersionEvent) -> bytes:
    return event.model_dump_json(indent=1).encode()


def _list_complete_events(
    connection: Connection, project: str, exclude: Collection[int] = ()
) -> list[VersionEvent]:
    """Return the events as they are stored, with lineage, except the sequences in `exclude`."""
    all_events = list_events(connection, project)
    first_sequences = {event.version: event.sequence for event in reversed(all_events)}
    events = []
    for event in (event for event in all_events if event.sequence not in exclude):
        version_filter = (versions.c.project == project) & (versions.c.number == event.version)
        if first_sequences[event.version] == event.sequence and (
            lineage := connection.scalar(select(versions.c.lineage).where(version_filter))
        ):
            event = event.model_copy(update={"lineage": Lineage.model_validate(lineage)})
        events.append(event)
    return events


def _apply_event(connection: Connection, project: str, event: VersionEvent) -> None:
    def set_status(condition: ColumnElement[bool], status: VersionStatus, **columns: str) -> None:
        statement = update(versions).where(versions.c.project == project, condition)
        connection.execute(statement.values(status=status, changed_at=event.at, **columns))

    status = STATUS_AFTER_ACTION[event.action]
    if event.lineage or status == "champion":
        # A pending version was compared with another champion, or now has a newer challenger.
        set_status(versions.c.status == "pending", "superseded")
    if status == "champion":
        replaced_status: VersionStatus = "retired" if event.action == "promoted" else "rolled_back"
        set_status(versions.c.status == "champion", replaced_status)
    if event.lineage:
        connection.execute(
            insert(versions).values(
                project=project,
                number=event.version,
                status=status,
                reason=event.why,
                lineage=event.lineage.model_dump(mode="json"),
                candidate=event.lineage.candidate,
                test_accuracy=event.lineage.test_accuracy,
                created_at=event.at,
                changed_at=event.at,
            )
        )
    else:
        set_status(versions.c.number == event.version, status, reason=event.why)
    row = event.model_dump(exclude={"format", "lineage"})
    connection.execute(insert(history).values(project=project, **row))
