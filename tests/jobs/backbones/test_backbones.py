import json

import numpy as np
import onnxruntime
import pytest

from tests.jobs.backbones import reference_outputs
from tests.jobs.helpers import create_settings
from trainshed.recipes.backbones import BACKBONES
from trainshed_jobs.backbones import BackboneBuilder, dinov2
from trainshed_jobs.runtime.backend import keras, ops


@pytest.mark.parametrize(
    ("name", "gpus"), [*((name, 0) for name in BACKBONES), ("dinov2-small", 1), ("resnet18", 1)]
)
def test_a_backbone_matches_its_reference_implementation(name, gpus, store, shapes):
    """Frozen blocks are folded. With a GPU's defaults, no block is frozen."""
    image = reference_outputs.create_image()
    settings = create_settings(
        shapes, "finetune", backbone=name, image_size=image.shape[:2], gpus=gpus, effort="standard"
    )
    backbone_builder = BackboneBuilder(store, settings)
    pixels = keras.Input(image.shape)
    trunk_outputs = backbone_builder.build_trunk(pixels, backbone_builder.frozen_block_count)
    model = keras.Model(pixels, backbone_builder.build_top(trunk_outputs[-1]))

    # In training mode, to show that no normalisation then takes the batch's statistics.
    actual = reference_outputs.project_vector(model(image[None], training=True).numpy()[0])

    expected = np.array(json.loads(reference_outputs.FILE.read_text())[name])
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
    assert len(backbone_builder._blocks) == BACKBONES[name].blocks
    assert model.trainable_weights
    assert bool(keras.Model(pixels, trunk_outputs[-1]).trainable_weights) == bool(gpus)


@pytest.mark.parametrize(("row_count", "column_count"), [(48, 48), (29, 83), (3, 700)])
def test_tiled_attention_is_attention_within_each_tile(row_count, column_count):
    tiles, token_count = (
        dinov2.split_into_tiles(row_count, column_count),
        1 + row_count * column_count,
    )
    inputs = np.random.default_rng(0).standard_normal((3, 2, token_count, 1, 4), np.float32)

    actual = ops.convert_to_numpy(dinov2.compute_tiled_attention(*inputs, tiles))

    assert len(np.unique(tiles)) == token_count and tiles.shape[1] <= 1 + 28**2
    by_tile = [dinov2._compute_attention(*inputs[:, :, tile]).numpy() for tile in tiles]
    expected = np.empty_like(actual)
    for tile, values in reversed(list(zip(tiles, by_tile, strict=True))):
        expected[:, tile] = values
    expected[:, 0] = np.mean(by_tile, axis=0)[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("image_size", [None, 672], ids=["whole", "tiled"])
def test_the_transformers_layers_export_to_onnx(image_size, store, shapes, tmp_path):
    """One block shows every kind of layer, in a twelfth of the time."""
    backbone_builder = BackboneBuilder(
        store, create_settings(shapes, "features", backbone="dinov2-small", image_size=image_size)
    )
    pixels = keras.Input(shapes.shape, name="pixels")
    model = keras.Model(
        pixels, backbone_builder.build_pooling(backbone_builder.build_trunk(pixels, 1)[-1])
    )
    images = shapes.get_pixels("test")[:3].astype(np.float32)
    expected = model(images)

    model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"pixels": images})[0], expected, atol=1e-3)
