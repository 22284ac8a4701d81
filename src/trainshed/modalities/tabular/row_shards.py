"""Tabular shards in the Arrow IPC stream format, so that the input table is read only once."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.inputs import RowBatch
from trainshed.modalities.tabular.values import build_structured_array


def serialize_row_shards(
    batches: Iterable[RowBatch], columns: Sequence[Column], shard_size: int
) -> Iterator[bytes]:
    """Yield serialized shards. Every shard except the last has `shard_size` rows."""
    column_types = [pa.string() if column.kind == "text" else pa.float32() for column in columns]
    schema = pa.schema(
        (str(index), dtype) for index, dtype in enumerate([pa.string()] * 3 + column_types)
    )
    buffered = schema.empty_table()
    for batch in batches:
        ids = batch.ids or pa.nulls(len(batch), pa.string())
        cells = [batch.inputs, batch.errors, ids, *(batch.rows[column.name] for column in columns)]
        buffered = pa.concat_tables([buffered, pa.table(cells, schema=schema)])
        while len(buffered) >= shard_size:
            yield _serialize_table(buffered[:shard_size])
            buffered = buffered[shard_size:]
    if len(buffered):
        yield _serialize_table(buffered)


def deserialize_row_shard(shard: bytes, columns: Sequence[Column]) -> RowBatch:
    inputs, errors, ids, *cells = pa.ipc.open_stream(shard).read_all().columns
    fields = {column: array.to_numpy() for column, array in zip(columns, cells, strict=True)}
    return RowBatch(
        inputs.to_pylist(),
        errors.to_pylist(),
        build_structured_array(fields),
        None if ids.null_count else ids.to_pylist(),
    )


def _serialize_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()
