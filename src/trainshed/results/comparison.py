"""The differences between two training runs' data and settings."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import select

from trainshed.config.data import DataSettings
from trainshed.database.context import StorageContext
from trainshed.database.tables import candidates, models
from trainshed.datasets.snapshots.summary import SnapshotChanges
from trainshed.datasets.snapshots.summary_builder import count_changes
from trainshed.evaluation.settings import GateSettings
from trainshed.modalities.snapshotting import open_complete_snapshot
from trainshed.results.run_request import get_training_request
from trainshed.results.run_result import RunResult

Difference = tuple[str, Any, Any]
"""A path such as `floors · accuracy`, with the older and the newer run's values."""


class RunComparison(NamedTuple):
    data: list[Difference]
    settings: list[Difference]
    has_other_examples: bool
    changes: SnapshotChanges | None
    """None if the examples are the same, or if a snapshot is no longer stored."""


def compare_runs(context: StorageContext, older: RunResult, newer: RunResult) -> RunComparison:
    data, settings = (
        list(find_differences(summarize(context, older), summarize(context, newer)))
        for summarize in (_summarize_data, _summarize_settings)
    )
    if not (older.snapshot and newer.snapshot) or older.snapshot.id == newer.snapshot.id:
        return RunComparison(data, settings, False, None)
    previous = open_complete_snapshot(context.store, older.project, older.snapshot.id)
    current = open_complete_snapshot(context.store, newer.project, newer.snapshot.id)
    changes = None
    if previous and current and previous.modality == current.modality:
        match = current.match_examples(previous)
        changes = count_changes(current.example_index, current.id, previous, match)
    return RunComparison(data, settings, True, changes)


def find_differences(left: Any, right: Any, path: str = "") -> Iterator[Difference]:
    """Yield each difference between two nested structures."""
    if (
        isinstance(left, list)
        and isinstance(right, list)
        and any(isinstance(element, dict) for element in left)
    ):
        left, right = dict(enumerate(left)), dict(enumerate(right))
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from find_differences(
                left.get(key), right.get(key), f"{path} · {key}" if path else str(key)
            )
    elif left != right:
        yield path, left, right


def _summarize_data(context: StorageContext, result: RunResult) -> dict[str, Any]:
    if not (snapshot := result.snapshot):
        return {}
    # Unlike the snapshot, a model's card outlasts garbage collection.
    model = context.database.fetch_first(
        select(models.c.card)
        .join(candidates, candidates.c.model == models.c.id)
        .where(candidates.c.run == result.run)
    )
    columns = model.card.get("columns", ()) if model else None
    return {
        "source": snapshot.source,
        "examples": snapshot.counts,
        "skipped": len(snapshot.skipped),
        "class": {name: sum(counts.values()) for name, counts in snapshot.class_counts.items()},
        "column": (columns and {column["name"]: column["kind"] for column in columns}) or {},
    }


def _summarize_settings(context: StorageContext, result: RunResult) -> dict[str, Any]:
    project = get_training_request(context, result.run).project
    keys = (DataSettings.model_fields | GateSettings.model_fields).keys() - {"data"}
    # The prefix keeps a candidate's name apart from the project's keys.
    return project.model_dump(mode="json", include=keys) | {
        f"candidate {candidate.name}": candidate.settings
        | {"software": candidate.software, "hardware": candidate.hardware}
        for candidate in result.candidates
    }
