"""Manual promotion, rejection and rollback, and publication of `champion.json`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from trainshed.common.errors import InputError, TrainshedError
from trainshed.database.context import StorageContext
from trainshed.registry import journal
from trainshed.registry.policy import apply_project_costs
from trainshed.registry.versions import (
    MODEL_FILE,
    RETAINED_STATUSES,
    ModelVersion,
    get_champion,
    get_pending_version,
    get_version,
)
from trainshed.storage import Store
from trainshed.storage.base import RECOVERY_REMEDY

WRITE_TEST_KEY, WRITE_TEST_BYTE_COUNT = "write-test", 2**16

__all__ = [
    "fetch_model_file",
    "get_pending_version",
    "promote_version",
    "publish_champion",
    "reject_version",
    "roll_back_champion",
]


def promote_version(
    context: StorageContext,
    project: str,
    number: int,
    *,
    actor: str,
    reason: str,
    only_pending: bool = False,
) -> None:
    with _record_and_publish(context, project) as connection:
        version = get_version(context, project, number)
        if version.status != "champion":  # otherwise this is a retry; only publishing remains
            if only_pending:
                _check_pending(version)
            fetch_model_file(context, version)
            journal.append_event(connection, project, "promoted", number, actor, reason)


def reject_version(
    context: StorageContext, project: str, number: int, *, actor: str, reason: str
) -> None:
    with _record_and_publish(context, project) as connection:
        _check_pending(get_version(context, project, number))
        journal.append_event(connection, project, "rejected", number, actor, reason)


def roll_back_champion(context: StorageContext, project: str, *, actor: str, reason: str) -> int:
    """Restore the previous champion and return its version number."""
    with _record_and_publish(context, project) as connection:
        current = get_version(context, project)
        *previous_numbers, _ = journal.get_champion_stack(journal.list_events(connection, project))
        if not previous_numbers:
            raise InputError(
                f"Version {current.number} of {project!r} has no earlier champion to roll back to."
            )
        fetch_model_file(context, get_version(context, project, previous_numbers[-1]))
        journal.append_event(
            connection, project, "rolled_back", previous_numbers[-1], actor, reason
        )
    return previous_numbers[-1]


@contextmanager
def _record_and_publish(context: StorageContext, project: str) -> Iterator[Connection]:
    """Open a transaction under the project lock, and publish its events after the commit.

    The store is tested before the commit, so a read-only or full store changes nothing.
    """
    with journal.lock_project(context, project) as connection:
        yield connection
        try:
            context.store.write(WRITE_TEST_KEY, bytes(WRITE_TEST_BYTE_COUNT))
            context.store.delete(WRITE_TEST_KEY)
        except OSError as error:
            raise TrainshedError(
                f"The store at {context.store.get_url()} can't be written: {error.strerror}. "
                "Nothing was changed."
            ) from None
    try:
        publish_champion(context, project)
    except (OSError, TrainshedError) as error:
        raise TrainshedError(
            f"The change is recorded, but the store was not updated: {error}\nDo not repeat the "
            f"command; run `trainshed recover {project}` once the store can be written."
        ) from None


def fetch_model_file(context: StorageContext, version: ModelVersion) -> Path:
    """Return the local path of the version's model, verified against its recorded SHA-256."""
    key = version.lineage.model_key
    try:
        return context.store.get_verified_path(key, version.lineage.sha256[MODEL_FILE])
    except FileNotFoundError:
        raise InputError(
            f"The model of version {version.number} is no longer at {context.store.get_url(key)}."
            + (f" {RECOVERY_REMEDY}" if version.status in RETAINED_STATUSES else "")
        ) from None


def get_champion_key(project: str) -> str:
    return f"projects/{project}/champion.json"


def is_champion_published(context: StorageContext, project: str) -> bool:
    """Return whether `champion.json` is up to date, or absent if there is no champion."""
    version = get_champion(context, project)
    try:
        content = context.store.read(get_champion_key(project))
    except FileNotFoundError:
        return version is None
    return version is not None and content == _build_champion_json(context.store, version)


def publish_champion(context: StorageContext, project: str) -> None:
    """Copy new events and `champion.json` to the store. It never names an incomplete model.

    The project lock prevents a slow writer from overwriting a later one's output.
    """
    with journal.lock_project(context, project) as connection:
        journal.copy_events_to_store(context, connection, project)
        if is_champion_published(context, project):
            return
        if version := get_champion(context, project):
            fetch_model_file(context, version)
            context.store.write(
                get_champion_key(project), _build_champion_json(context.store, version)
            )
        elif journal.list_events(connection, project):  # the champion was lost
            context.store.delete(get_champion_key(project))


def record_lost_versions(context: StorageContext, project: str, numbers: Iterable[int]) -> None:
    """Record that models are lost. The latest remaining champion replaces a lost one."""
    with journal.lock_project(context, project, is_checked=False) as connection:
        actor = journal.RECOVERY_ACTOR
        for number in numbers:
            reason = "Its model is missing from the store or damaged."
            journal.append_event(connection, project, "lost", number, actor, reason)
        stack = journal.get_champion_stack(journal.list_events(connection, project))
        if stack and not get_champion(context, project):
            reason = "The champion's model was lost."
            journal.append_event(connection, project, "restored", stack[-1], actor, reason)
    publish_champion(context, project)


def build_model_manifest(version: ModelVersion, path_prefix: str, sha256: dict[str, str]) -> bytes:
    """Serialize the manifest for clients without Trainshed, as specified in docs/formats.md.

    File paths in the manifest start with `path_prefix`.
    """
    from trainshed.modalities.registry import MODALITIES  # `status` must not import NumPy
    from trainshed.problems.model_card import POLICY_FIELDS

    card = version.lineage.card
    further_targets = card.get("further_targets")
    document = {
        "format": 1,
        "project": version.project,
        "version": version.number,
        "files": {
            name: {"path": path_prefix + name, "sha256": sha} for name, sha in sha256.items()
        },
        "classes": card["classes"],
        **{key: card[key] for key in POLICY_FIELDS if key in card},
        **(
            {"target": card["target"], "further_targets": further_targets}
            if further_targets
            else {}
        ),
        "input": MODALITIES[version.card.modality].describe_input(version.card),
        "lineage": version.lineage.model_dump(exclude={"folder", "sha256", "card"}),
    }
    return json.dumps(document, indent=1, ensure_ascii=False).encode()


def _build_champion_json(store: Store, version: ModelVersion) -> bytes:
    version = apply_project_costs(store, version)
    prefix = version.lineage.folder.removeprefix(f"projects/{version.project}/")
    return build_model_manifest(
        version, f"{prefix}/", {MODEL_FILE: version.lineage.sha256[MODEL_FILE]}
    )


def _check_pending(version: ModelVersion) -> None:
    if version.status != "pending":
        raise InputError(
            f"Version {version.number} of {version.project!r} is not pending approval: "
            f"its status is {version.status}."
        )
