"""The log of a prediction job, to which labels are joined later.

A Parquet file with a row per predicted input: a hash of what the model received, the row's id if
the project has `id_column`, and the first target's outputs. It does not contain the inputs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from trainshed.inference.labelling import PredictionBatch
from trainshed.modalities.modality import InputBatch
from trainshed.modalities.registry import MODALITIES
from trainshed.problems.model_card import ModelCard, TargetRule

CELLS_PER_BATCH = 2**22


class LoggedBatch(NamedTuple):
    keys: np.ndarray
    """The result of `Modality.compute_input_keys`, uint64 (count,)."""
    ids: pa.Array
    """Strings; null without an id column."""
    outputs: np.ndarray
    """float32 (count, output_count)."""


@contextmanager
def open_prediction_log(
    path: Path, card: ModelCard
) -> Iterator[Callable[[InputBatch, PredictionBatch], None]]:
    """Yield a function that appends the valid predictions of a batch."""
    rule = card.targets[0]
    output_type = pa.list_(pa.float32(), len(rule.classes))
    fields = {"key": pa.uint64(), "id": pa.string(), "outputs": output_type}
    schema = pa.schema(fields, metadata={"rule": rule.model_dump_json()})

    def write_batch(inputs: InputBatch, batch: PredictionBatch) -> None:
        if not (is_valid := batch.is_valid).any():
            return
        keys = MODALITIES[card.modality].compute_input_keys(card, inputs.values)
        ids = pa.nulls(len(is_valid)) if batch.ids is None else pa.array(batch.ids)
        outputs = batch.targets[0].probabilities[is_valid]
        columns = [
            keys[is_valid[batch.is_readable]],
            ids.cast(pa.string()).filter(is_valid),
            pa.FixedSizeListArray.from_arrays(outputs.ravel(), type=output_type),
        ]
        writer.write_table(pa.table(columns, schema=schema))

    with parquet.ParquetWriter(
        path, schema, use_dictionary=False, write_statistics=False, compression="none"
    ) as writer:
        yield write_batch


def read_logged_rule(path: Path) -> TargetRule:
    """Return the decision rule that was in force, which may have changed since."""
    return TargetRule.model_validate_json(parquet.read_schema(path).metadata[b"rule"])


def read_logged_batches(path: Path) -> Iterator[LoggedBatch]:
    with parquet.ParquetFile(path) as file:
        output_count = file.schema_arrow.field("outputs").type.list_size
        for batch in file.iter_batches(CELLS_PER_BATCH // (output_count + 16)):
            outputs = batch["outputs"].flatten().to_numpy().reshape(-1, output_count)
            yield LoggedBatch(batch["key"].to_numpy(), batch["id"], outputs)
