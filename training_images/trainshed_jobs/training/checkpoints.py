"""The state of a phase at the end of an epoch, kept in the store so that a retry can resume."""

import io
import time
import zlib
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from trainshed.common.finding import emit_findings
from trainshed.common.finding_kinds.runtime import CORRUPT_CHECKPOINT
from trainshed.storage import Store

RETAINED_COUNT = 2
# An epoch's checkpoint is skipped if it would take more than this fraction of the time.
TIME_SHARE = 0.04
# A conservative estimate of how many variable values a checkpoint stores in a second.
VALUES_PER_SECOND = 2**26


class Progress(BaseModel):
    """The schedule and the order of the data follow from the number of epochs done."""

    planned_epochs: int
    epochs: list[dict] = []
    best_epoch: int = 0
    best_loss: float = 0
    finished: bool = False


@dataclass
class State:
    progress: Progress
    variables: list[np.ndarray] = field(default_factory=list)
    """The model's and the optimizer's."""
    best_weights: list[np.ndarray] = field(default_factory=list)


class Checkpoints:
    """Files named by their epoch and their checksum."""

    def __init__(self, store: Store, prefix: str, value_count: int = 0) -> None:
        self._store, self._prefix = store, prefix
        # The first checkpoint is due at once if it takes under a second.
        excess_seconds = value_count / VALUES_PER_SECOND - 1
        self._due_time = time.monotonic() + excess_seconds / TIME_SHARE if excess_seconds > 0 else 0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_time

    def save(self, state: State) -> None:
        start_time = time.monotonic()
        buffer = io.BytesIO()
        np.savez(
            buffer,
            *state.variables,
            *state.best_weights,
            variables=len(state.variables),
            progress=state.progress.model_dump_json(),
        )
        content = buffer.getvalue()
        key = f"{self._prefix}/{len(state.progress.epochs):06}-{zlib.crc32(content)}.npz"
        self._store.write(key, content)
        for key in self._list_keys()[:-RETAINED_COUNT]:
            self._store.delete(key)
        self._due_time = start_time + (time.monotonic() - start_time) / TIME_SHARE

    def load_latest(self) -> State | None:
        for key in reversed(self._list_keys()):
            content = self._store.read(key)
            if key.endswith(f"-{zlib.crc32(content)}.npz"):
                entries = dict(np.load(io.BytesIO(content)))
                progress = Progress.model_validate_json(entries.pop("progress").item())
                variable_count = int(entries.pop("variables"))
                arrays = [entries[f"arr_{index}"] for index in range(len(entries))]
                return State(progress, arrays[:variable_count], arrays[variable_count:])
            message = f"The checkpoint {self._store.get_url(key)} is corrupt, and is not used."
            emit_findings([CORRUPT_CHECKPOINT.create_finding(message)])
            self._store.delete(key)
        return None

    def _list_keys(self) -> list[str]:
        return [entry.key for entry in self._store.list(self._prefix)]
