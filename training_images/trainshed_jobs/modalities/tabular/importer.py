"""Feed a table's columns to an existing model that takes one matrix, or an input per column."""

from typing import Any

from trainshed.common.errors import InputError
from trainshed.config.importing import ImportSettings
from trainshed.datasets.schema import InputSchema
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.modalities.tabular.input_names import get_model_input_names
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed_jobs.modalities.importer import ModelImporter, format_input_shapes
from trainshed_jobs.runtime.backend import keras, ops


class TabularImporter(ModelImporter):
    def get_input_schema(
        self, model: keras.Model, snapshot: TableSnapshot, settings: ImportSettings
    ) -> InputSchema:
        if settings.scaling:
            raise InputError(f"`scaling` applies only to images, and {snapshot.source} is a table.")
        if any(len(tensor.shape) > 2 for tensor in model.inputs):
            raise InputError(
                f"The model takes {format_input_shapes(model)}, but {snapshot.source} is a table. "
                "Expected one matrix, or an input for each column."
            )
        slots = [tensor for tensor in model.inputs for _ in range(_get_width(tensor))]
        available = {column.name: column for column in snapshot.columns}
        by_input_name = dict(zip(get_model_input_names(list(available)), available, strict=True))
        names = settings.columns or [
            by_input_name.get(item.name, item.name) for item in model.inputs
        ]
        if len(set(names)) != len(slots) or len(names) != len(slots):
            raise InputError(
                f"The model takes {len(slots)} values per row, so `columns` must name that many "
                f"distinct columns, in its order. The table's inputs are {', '.join(available)}."
            )
        if missing := [name for name in names if name not in available]:
            raise InputError(
                f"The model needs {format_truncated_list(missing)}, but the table's inputs are "
                f"{', '.join(available)}. Name the model's columns, in order, with `columns`."
            )
        columns = tuple(available[name] for name in names)
        for column, tensor in zip(columns, slots, strict=True):
            if (column.kind == "text") != (tensor.dtype == "string"):
                raise InputError(
                    f"The column {column.name!r} is read as {column.kind}, but the model takes it "
                    f"as {tensor.dtype}. Any encoding must be part of the model; `text_columns` "
                    "reads numbers as text."
                )
        return InputSchema(input_shape=(len(columns),), columns=columns)

    def connect_inputs(
        self, model: keras.Model, schema: InputSchema, settings: ImportSettings
    ) -> dict[str | None, keras.Model]:
        names = get_model_input_names([column.name for column in schema.columns])
        inputs = {
            name: keras.Input((), dtype="string" if column.kind == "text" else "float32", name=name)
            for name, column in zip(names, schema.columns, strict=True)
        }
        remaining, values = iter(inputs.values()), []
        for tensor in model.inputs:
            parts = [next(remaining) for _ in range(_get_width(tensor))]
            value = parts[0] if len(tensor.shape) == 1 else ops.stack(parts, axis=1)
            values.append(value if tensor.dtype == value.dtype else ops.cast(value, tensor.dtype))
        structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        outputs = model(keras.tree.pack_sequence_as(structure, values), training=False)
        return {None: keras.Model(inputs, outputs)}


IMPORTER = TabularImporter()


def _get_width(tensor: Any) -> int:
    return tensor.shape[1] or 1 if len(tensor.shape) == 2 else 1
