"""Feed raw pixels to an existing image model."""

import math

from trainshed.common.errors import InputError
from trainshed.config.importing import ImportSettings
from trainshed.datasets.schema import InputSchema
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed_jobs.modalities.image.adapter import SCALINGS
from trainshed_jobs.modalities.importer import ModelImporter, format_input_shapes
from trainshed_jobs.runtime.backend import keras


class ImageImporter(ModelImporter):
    def get_input_schema(
        self, model: keras.Model, snapshot: ImageSnapshot, settings: ImportSettings
    ) -> InputSchema:
        if settings.columns:
            raise InputError(f"`columns` applies only to tables, and {snapshot.source} is images.")
        shape = tuple(model.inputs[0].shape[1:])
        if shape == (math.prod(snapshot.shape),):  # flattened pixels
            shape = snapshot.shape
        elif len(shape) == 2:
            shape += (1,)
        if len(model.inputs) > 1 or len(shape) != 3 or shape[2] not in (None, 1, 3):
            raise InputError(
                f"The model takes {format_input_shapes(model)}, but {snapshot.source} is images. "
                "Expected one input of shape (height, width, 1 or 3)."
            )
        shape = tuple(side or default for side, default in zip(shape, snapshot.shape, strict=True))
        return InputSchema(input_shape=shape, white=snapshot.white_level)

    def connect_inputs(
        self, model: keras.Model, schema: InputSchema, settings: ImportSettings
    ) -> dict[str | None, keras.Model]:
        def connect(scaling: str) -> keras.Model:
            pixels = keras.Input(schema.input_shape, name="pixels")
            x = keras.layers.Rescaling(*SCALINGS[scaling], name="normalise")(pixels)
            if len(shape := model.inputs[0].shape[1:]) < 3:
                x = keras.layers.Reshape(shape, name="reshape_pixels")(x)
            return keras.Model(pixels, model(x, training=False))

        return {name: connect(name) for name in SCALINGS if settings.scaling in (None, name)}


IMPORTER = ImageImporter()
