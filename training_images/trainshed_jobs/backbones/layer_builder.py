"""Keras layers from tensors in PyTorch's names and layout."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trainshed_jobs.runtime.backend import keras, ops

Tensor = Any
Block = Callable[[Tensor], Tensor]

BATCH_NORM_EPSILON = 1e-5
LAYER_NORM_EPSILON = 1e-6


class Architecture(NamedTuple):
    stem: Block
    blocks: list[Block]
    pool: Block


class LayerBuilder:
    def __init__(
        self, tensors: dict[str, np.ndarray], image_size: tuple[int, int], *, full_finetune: bool
    ) -> None:
        self.tensors, self.image_size = tensors, image_size
        self.full_finetune = full_finetune
        self.frozen = True

    def has_layer(self, name: str) -> bool:
        return f"{name}.weight" in self.tensors

    def list_indices(self, prefix: str) -> list[int]:
        """Return the sorted integers that follow `prefix` in the tensor names."""
        suffixes = (name.removeprefix(prefix) for name in self.tensors if name.startswith(prefix))
        return sorted({int(suffix.partition(".")[0]) for suffix in suffixes})

    def add_layer(self, layer: keras.Layer, weights: list[np.ndarray], *inputs: Tensor) -> Tensor:
        output = layer(*inputs)
        layer.set_weights(weights)
        if self.frozen:
            layer.trainable = False
        return output

    def add_dense(
        self, x: Tensor, name: str, scale: Any = None, *, fold_scale: bool = False
    ) -> Tensor:
        """A dense layer, whose output is multiplied by `scale`, a scalar or one value per unit.

        Folding `scale` into trainable weights divides their effective learning rate by it.
        """
        kernel, bias = self.tensors[f"{name}.weight"].T, self.tensors[f"{name}.bias"]
        layer = keras.layers.Dense(len(bias), kernel_initializer="zeros", name=name)
        if scale is None:
            return self.add_layer(layer, [kernel, bias], x)
        if self.frozen or fold_scale:
            return self.add_layer(layer, [kernel * scale, bias * scale], x)
        rescaling = keras.layers.Rescaling(np.asarray(scale).tolist(), name=f"{name}.scale")
        return rescaling(self.add_layer(layer, [kernel, bias], x))

    def add_layer_norm(self, x: Tensor, name: str) -> Tensor:
        layer = keras.layers.LayerNormalization(epsilon=LAYER_NORM_EPSILON, name=name)
        return self.add_layer(
            layer, [self.tensors[f"{name}.{key}"] for key in ("weight", "bias")], x
        )

    def add_patches(self, x: Tensor, name: str, layer_name: str | None = None) -> Tensor:
        """An unpadded convolution whose stride equals its kernel size."""
        kernel = self.tensors[f"{name}.weight"].transpose(2, 3, 1, 0)
        side, _, _, width = kernel.shape
        layer = keras.layers.Conv2D(
            width, side, strides=side, kernel_initializer="zeros", name=layer_name or name
        )
        return self.add_layer(layer, [kernel, self.tensors[f"{name}.bias"]], x)

    def add_conv(
        self,
        x: Tensor,
        name: str,
        norm: str | None = None,
        activation: str | None = None,
        stride: int = 1,
    ) -> Tensor:
        """A convolution, padded as PyTorch pads, then its batch normalisation and activation."""
        kernel = self.tensors[f"{name}.weight"].transpose(2, 3, 1, 0)
        side, _, inputs, outputs = kernel.shape
        bias = self.tensors.get(f"{name}.bias", np.zeros(outputs, np.float32))
        # A frozen normalisation is folded into the convolution. Folding changes each channel's
        # effective learning rate, so trainable blocks keep a separate layer.
        is_separate = norm is not None and not self.frozen
        if norm:
            gamma, beta, mean, variance = (
                self.tensors[f"{norm}.{part}"]
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            if not is_separate:
                scale = gamma / np.sqrt(variance + BATCH_NORM_EPSILON)
                kernel, bias = kernel * scale, (bias - mean) * scale + beta
        if stride > 1 and side > 1:
            x = keras.layers.ZeroPadding2D(side // 2, name=f"{name}.pad")(x)
        options = {
            "name": name,
            "kernel_size": side,
            "strides": stride,
            "padding": "valid" if stride > 1 else "same",
            "activation": None if is_separate else activation,
            "use_bias": not is_separate,
        }
        if inputs < x.shape[-1]:
            layer = keras.layers.DepthwiseConv2D(depthwise_initializer="zeros", **options)
            kernel = kernel.transpose(0, 1, 3, 2)
        else:
            layer = keras.layers.Conv2D(outputs, kernel_initializer="zeros", **options)
        if not is_separate:
            return self.add_layer(layer, [kernel, bias], x)

        # A layer that is not trainable uses its stored statistics, in training too.
        norm_layer = keras.layers.BatchNormalization(
            epsilon=BATCH_NORM_EPSILON, trainable=False, name=norm
        )
        x = self.add_layer(
            norm_layer, [gamma, beta, mean, variance], self.add_layer(layer, [kernel], x)
        )
        return keras.layers.Activation(activation, name=f"{name}.act")(x) if activation else x


def apply_gelu(x: Tensor) -> Tensor:
    """GELU, from operations that ONNX supports."""
    return (ops.erf(x * math.sqrt(0.5)) + 1) * 0.5 * x
