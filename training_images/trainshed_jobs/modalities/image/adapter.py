"""The Keras side of the image modality."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trainshed.datasets.labels import SPLITS
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.problems.model_card import ModelCard
from trainshed.recipes.settings import Settings
from trainshed_jobs.modalities.adapter import (
    DEFAULT_SIGNATURE,
    CustomModelInputs,
    KerasModality,
    Signature,
)
from trainshed_jobs.runtime.backend import keras

SCALINGS = {"unit": (1 / 255, 0.0), "centred": (1 / 127.5, -1.0), "none": (1.0, 0.0)}


class KerasImageModality(KerasModality):
    onnx_signature = "pixels"

    def prepare_custom_model_inputs(
        self, snapshot: ImageSnapshot, settings: Settings
    ) -> CustomModelInputs:
        scale, offset = SCALINGS[settings.scaling or "unit"]
        return CustomModelInputs(
            {split: snapshot.get_pixels(split, settings.input_shape) for split in SPLITS},
            snapshot.get_pixels("train", settings.input_shape)[:4].astype(np.float32) * scale
            + offset,
            lambda pixels: keras.layers.Rescaling(scale, offset, name="normalise")(pixels),
        )

    def create_export_examples(self, examples: np.ndarray) -> np.ndarray:
        return examples.astype(np.float32)

    def create_signatures(
        self, model: keras.Model, card: ModelCard, examples: np.ndarray
    ) -> dict[str, Signature]:
        import tensorflow as tf

        from trainshed_jobs.modalities.image.graph_preprocessing import (
            decode_images,
            prepare_pixels,
        )

        shape: Any = card.input_shape
        return {
            DEFAULT_SIGNATURE: Signature(
                {"image_bytes": tf.TensorSpec((None,), tf.string, "image_bytes")},
                lambda inputs: decode_images(inputs["image_bytes"], shape, card.white),
                {"image_bytes": np.array([_encode_png(image) for image in examples], object)},
            ),
            self.onnx_signature: Signature(
                {"pixels": tf.TensorSpec((None,) * 4, tf.float32, "pixels")},
                lambda inputs: prepare_pixels(inputs["pixels"], shape),
                {"pixels": examples},
            ),
        }

    def export_onnx(self, function: Any, saved_model: Path, output: Path) -> None:
        from tf2onnx.convert import from_function

        from_function(function, function.input_signature, output_path=str(output))


def _encode_png(pixels: np.ndarray) -> bytes:
    buffer, values = io.BytesIO(), pixels.astype(np.uint8)
    Image.fromarray(values[..., 0] if values.shape[2] == 1 else values).save(buffer, "PNG")
    return buffer.getvalue()


IMAGE = KerasImageModality()
