"""Join labelled examples to the logs of earlier prediction runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from trainshed.common.errors import InputError
from trainshed.inference.prediction_log import LoggedBatch, read_logged_batches, read_logged_rule
from trainshed.modalities.labelled import LabelledExamples
from trainshed.pipeline.evaluations.scored_model import ScoredModel, compute_all_input_keys
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import PROBLEM_TYPES


class _VersionKeys(NamedTuple):
    keys: pa.Array
    """Each example's input key for one version; null if the version cannot read the example."""
    is_seen: np.ndarray


class LabelJoin:
    """Matches by id, or else by input. Call `join_run` from the newest run to the oldest.

    An input is matched in every run that predicted it. An id may have had other inputs and another
    outcome before, so it is matched only in the newest run, and only if it has a single label.
    """

    def __init__(self, examples: LabelledExamples, id_column: str | None) -> None:
        self._examples, self._keys_by_version = examples, dict[int | None, _VersionKeys]()
        self._ids = np.full(len(examples), None, object)
        if id_column:
            with suppress(InputError):  # the labels need not have it
                ids = examples.read_column(id_column)
                _, codes, counts = np.unique(ids, return_inverse=True, return_counts=True)
                self._ids = np.where((counts[codes] == 1) & (ids != ""), ids, self._ids)
        self.is_matched = np.zeros(len(examples), bool)
        self.is_seen = np.zeros(len(examples), bool)
        """Examples that were predicted by a version that had trained on them."""
        self.input_error: InputError | None = None
        """Why a version could not read the examples' inputs."""

    def join_run(
        self, model: ScoredModel, log_files: Sequence[Path]
    ) -> Iterator[tuple[np.ndarray, Predictions]]:
        """Yield example indices, and their predictions under ids that identify the logged rows."""
        keys, is_seen = self._get_keys(model)
        target, labels = self._examples.target.target, self._examples.target.truth
        problem_type = PROBLEM_TYPES[model.card.problem_type]
        open_ids = pa.array(self._ids, pa.string(), mask=self.is_matched)
        is_joined, rule = np.zeros(len(labels), bool), read_logged_rule(log_files[0])
        for queries, field in ((open_ids, "ids"), (keys, "keys")):
            files = log_files if queries.null_count < len(queries) else ()
            for batch in (batch for file in files for batch in read_logged_batches(file)):
                found = compute.index_in(queries, pa.array(getattr(batch, field)), skip_nulls=True)
                indices = found.fill_null(-1).to_numpy()
                is_found = (indices >= 0) & ~is_joined
                is_joined |= is_found
                if len(rows := np.flatnonzero(is_found & ~is_seen)):
                    names, outputs = (
                        _name_logged_rows(batch, indices[rows]),
                        batch.outputs[indices[rows]],
                    )
                    yield (
                        rows,
                        problem_type.build_predictions(target, rule, names, labels[rows], outputs),
                    )
        self.is_matched |= is_joined & ~is_seen
        self.is_seen |= is_joined & is_seen

    def _get_keys(self, model: ScoredModel) -> _VersionKeys:
        if model.version not in self._keys_by_version:
            examples, card, count = self._examples, model.card, len(self._examples)
            try:
                has_error = np.array(examples.read_inputs(card).errors, bool)
            except InputError as error:  # such as a table of only ids and labels
                self.input_error = self.input_error or error
                return _VersionKeys(pa.nulls(count, pa.uint64()), np.zeros(count, bool))
            keys = compute_all_input_keys(card, examples.read_inputs(card).values)
            self._keys_by_version[model.version] = _VersionKeys(
                pa.array(keys, mask=has_error), model.find_seen_examples(examples)
            )
        return self._keys_by_version[model.version]


def get_logged_row_groups(predictions: Predictions) -> np.ndarray:
    """Return group ids for joined `predictions`: the labels of one logged row share one."""
    logged_rows = [name.rpartition(" ")[0] for name in predictions.examples.tolist()]
    return np.unique(logged_rows, return_inverse=True)[1]


def _name_logged_rows(batch: LoggedBatch, indices: np.ndarray) -> np.ndarray:
    """Return "KEY ID N" for each of `indices`, where N numbers the labels of one logged row."""
    counts: dict[int, int] = {}
    names = []
    ids = batch.ids.take(indices).fill_null("").to_pylist()
    for index, key, row_id in zip(indices.tolist(), batch.keys[indices].tolist(), ids, strict=True):
        counts[index] = counts.get(index, 0) + 1
        names.append(f"{key:x} {row_id} {counts[index]}")
    return np.array(names)
