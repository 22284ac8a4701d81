"""Pretrained backbones, rebuilt from their weights with built-in Keras layers.

A model made of them therefore loads, and exports, wherever Keras does.
"""

from collections.abc import Callable

import numpy as np
from safetensors.numpy import load_file

from trainshed.common.errors import InputError
from trainshed.recipes.backbones import Family, get_backbone
from trainshed.recipes.embeddings import count_frozen_blocks
from trainshed.recipes.settings import Settings
from trainshed.recipes.weights import INPUT_STATISTICS, fetch_weights_file
from trainshed.storage import Store
from trainshed_jobs.backbones import convnets, dinov2
from trainshed_jobs.backbones.layer_builder import Architecture, LayerBuilder, Tensor
from trainshed_jobs.modalities.image.resizing import resize_images
from trainshed_jobs.runtime.backend import keras

FAMILIES: dict[Family, Callable[[LayerBuilder], Architecture]] = {
    "vgg": convnets.build_vgg,
    "resnet": convnets.build_resnet,
    "efficientnet": convnets.build_efficientnet,
    "mobilenet": convnets.build_mobilenet,
    "convnext": convnets.build_convnext,
    "dinov2": dinov2.build_dinov2,
}
IMAGENET_STATISTICS = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class BackboneBuilder:
    """Each method adds new layers, holding the pretrained weights, to the tensor it is given."""

    def __init__(self, store: Store, settings: Settings) -> None:
        backbone = str(settings.backbone)
        entry, tensors = get_backbone(backbone), load_file(fetch_weights_file(store, backbone))
        self._size = settings.working_size
        self._input_statistics = tensors.get(INPUT_STATISTICS, IMAGENET_STATISTICS)
        self._builder = LayerBuilder(tensors, self._size, full_finetune=settings.full_finetune)
        self._stem, self._blocks, self._pool = FAMILIES[entry.family](self._builder)
        if len(self._blocks) != entry.blocks:
            raise InputError(
                f"The weights of {backbone} have {len(self._blocks)} blocks; expected "
                f"{entry.blocks} for that architecture."
            )
        self.frozen_block_count = count_frozen_blocks(settings)

    def build_trunk(self, pixels: Tensor, blocks: int) -> list[Tensor]:
        """From raw pixels: the stem's output, then that of each of the first `blocks`."""
        self._builder.frozen = blocks > 0 or not self._builder.full_finetune
        x = resize_images(pixels, self._size)
        if x.shape[-1] == 1:
            x = keras.layers.Concatenate(name="grey_to_colour")([x, x, x])
        mean, deviation = self._input_statistics
        scale, offset = 1 / (255 * deviation), -mean / deviation
        x = keras.layers.Rescaling(scale.tolist(), offset.tolist(), name="normalise")(x)
        outputs = [self._stem(x)]
        for block in self._blocks[:blocks]:
            outputs.append(block(outputs[-1]))
        return outputs

    def build_top(self, x: Tensor) -> Tensor:
        """From the frozen blocks' output: the blocks to fine-tune, pooled to a vector."""
        self._builder.frozen = False
        for block in self._blocks[self.frozen_block_count :]:
            x = block(x)
        return self.build_pooling(x)

    def build_pooling(self, x: Tensor) -> Tensor:
        return self._pool(x)
