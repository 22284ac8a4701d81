"""The network of `scratch` and `augmented`: a small residual net that pools early."""

from typing import Any

from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.training.kernels import FastMaxPooling2D, FusedBatchNormalization

layers = keras.layers


def build_convnet(
    pixels: Any,
    stages: tuple[tuple[int, int], ...],
    classes: int,
    *,
    stem_width: int,
    portable: bool,
) -> Any:
    """Logits from raw pixels. Each stage is a convolution and pooling, then a residual block."""
    normalisation = layers.BatchNormalization if portable else FusedBatchNormalization
    pooling = layers.MaxPooling2D if portable else FastMaxPooling2D

    def unit(x: Any, width: int, name: str, pool: bool = False) -> Any:
        x = layers.Conv2D(width, 3, padding="same", use_bias=False, name=f"{name}.conv")(x)
        if pool:  # before the normalisation, which then has a quarter of the work
            x = pooling(padding="same", name=f"{name}.pool")(x)
        x = normalisation(momentum=0.8, scale=False, name=f"{name}.norm")(x)
        return layers.ReLU(name=f"{name}.relu")(x)

    x = layers.Rescaling(1 / 64, -2, name="normalise")(pixels)
    if stem_width:
        x = unit(x, stem_width, "stem")
    for number, (width, depth) in enumerate(stages, 1):
        x = shortcut = unit(x, width, f"stage{number}.1", pool=True)
        for position in range(2, depth + 1):
            x = unit(x, width, f"stage{number}.{position}")
        if depth > 1:
            x = layers.Add(name=f"stage{number}.add")([x, shortcut])
    x = layers.GlobalAveragePooling2D(name="pooled", dtype="float32")(x)
    return layers.Dense(classes, kernel_initializer="zeros", name="logits", dtype="float32")(x)
