"""The parts of a prediction run's steps that serve `suggest`."""

import io
from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import numpy as np
from sqlalchemy import delete, insert, select

from trainshed.common.errors import InputError
from trainshed.database.tables import runs, suggested_inputs
from trainshed.datasets.labels import SPLITS
from trainshed.inference.labelling import PredictionBatch
from trainshed.inference.review import Reviewer
from trainshed.inference.suggestion import SuggestionPool, write_tasks
from trainshed.modalities.modality import InputBatch
from trainshed.modalities.snapshotting import open_snapshot
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.evaluations.scored_model import compute_all_input_keys
from trainshed.pipeline.step_state import get_step_state
from trainshed.registry.versions import ModelVersion
from trainshed.results.run_request import PredictionRequest


def store_labelled_keys(attempt: Attempt, version: ModelVersion) -> str:
    """Store the input keys of the newest snapshot that the version can read; return their key."""
    context, card = attempt.context, version.card
    latest_run = context.database.fetch_first(
        select(runs.c.snapshot)
        .where(runs.c.project == attempt.project, runs.c.snapshot.is_not(None))
        .order_by(runs.c.started_at.desc())
        .limit(1)
    )
    keys, buffer = np.empty(0, np.uint64), io.BytesIO()
    for snapshot_id in filter(None, (latest_run and latest_run.snapshot, version.lineage.snapshot)):
        snapshot = open_snapshot(context.store, attempt.project, snapshot_id)
        if snapshot.has_shape(card.input_shape) and not snapshot.find_missing_columns(card):
            inputs = (snapshot.get_model_inputs(card, split) for split in SPLITS)
            keys = np.concatenate(
                [compute_all_input_keys(card, part) for part in inputs if len(part)]
            )
            break
    np.save(buffer, keys)
    context.store.write(key := f"{attempt.output_prefix}/labelled.npy", buffer.getvalue())
    return key


class PoolCollector:
    """Gathers one shard's candidates."""

    def __init__(self, attempt: Attempt, request: PredictionRequest, reviewer: Reviewer) -> None:
        self._attempt, self._request, self._reviewer = attempt, request, reviewer
        key = get_step_state(attempt.context, attempt.run_id, "shard").result["labelled"]
        self._labelled_keys = np.load(io.BytesIO(attempt.context.store.read(key)))
        self._pools: list[SuggestionPool] = []

    def add_batch(self, inputs: InputBatch, batch: PredictionBatch) -> None:
        if batch.is_valid.any():
            location, count = self._request.input, self._request.suggestion_count
            pool = SuggestionPool.from_batch(
                self._reviewer, inputs, batch, location, self._labelled_keys, count
            )
            self._pools = [SuggestionPool.merge([*self._pools, pool], count)]

    def store_pool(self) -> str | None:
        """Return the pool's key, or None if no input was readable."""
        if not self._pools:
            return None
        key = f"{self._attempt.output_prefix}/pool.npz"
        self._attempt.context.store.write(key, self._pools[0].to_bytes())
        return key


def write_suggestions(
    attempt: Attempt, request: PredictionRequest, pool_keys: Iterable[str], path: Path
) -> None:
    """Select from the shards' pools, record the picks and write them to `path`."""
    count, store = request.suggestion_count, attempt.context.store
    pools = (SuggestionPool.from_file(store.get_local_path(key)) for key in pool_keys)
    pool = reduce(lambda *pair: SuggestionPool.merge(pair, count), pools)
    if not (tasks := pool.select_tasks(count)):
        raise InputError(
            f"Every readable input in {request.input} is already labelled or out of distribution, "
            "so nothing was written."
        )
    write_tasks(tasks, path)
    rows = [
        {"run": attempt.run_id, "position": position}
        | {name: task[name] for name in ("input", "predicted", "uncertainty")}
        for position, task in enumerate(tasks, 1)
    ]
    with attempt.open_transaction() as connection:
        connection.execute(delete(suggested_inputs).where(suggested_inputs.c.run == attempt.run_id))
        connection.execute(insert(suggested_inputs), rows)
