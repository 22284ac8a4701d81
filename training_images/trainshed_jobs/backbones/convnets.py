"""The convolutional families, as timm lays them out. Depths and widths come from the weights."""

from functools import partial

from trainshed_jobs.backbones.layer_builder import (
    Architecture,
    Block,
    LayerBuilder,
    Tensor,
    apply_gelu,
)
from trainshed_jobs.runtime.backend import keras

layers = keras.layers
# The stride of each stage's first block, in EfficientNet and in MobileNetV3-Large.
STAGE_STRIDES = (1, 2, 2, 2, 1, 2, 1)


def _pool_average(x: Tensor) -> Tensor:
    return layers.GlobalAveragePooling2D(name="pooled")(x)


def build_vgg(builder: LayerBuilder) -> Architecture:
    """Simonyan and Zisserman, arXiv 1409.1556."""

    def block(numbers: list[int], x: Tensor) -> Tensor:
        for number in numbers:
            x = builder.add_conv(x, f"features.{number}", activation="relu")
        return layers.MaxPooling2D(name=f"features.{numbers[-1]}.pool")(x)

    # Each convolution and its ReLU take two numbers; a pooling layer leaves a wider gap.
    groups: list[list[int]] = []
    for number in builder.list_indices("features."):
        if not groups or number - groups[-1][-1] > 2:
            groups.append([])
        groups[-1].append(number)
    return Architecture(lambda x: x, [partial(block, group) for group in groups], _pool_average)


def build_resnet(builder: LayerBuilder) -> Architecture:
    """He and others, arXiv 1512.03385."""

    def stem(x: Tensor) -> Tensor:
        x = builder.add_conv(x, "conv1", "bn1", "relu", stride=2)
        x = layers.ZeroPadding2D(1, name="pool1.pad")(x)
        return layers.MaxPooling2D(3, strides=2, name="pool1")(x)

    def block(name: str, stride: int, x: Tensor) -> Tensor:
        depth = 3 if builder.has_layer(f"{name}.conv3") else 2
        y = x
        for n in range(1, depth + 1):
            activation = "relu" if n < depth else None
            step = stride if n == depth - 1 else 1
            y = builder.add_conv(y, f"{name}.conv{n}", f"{name}.bn{n}", activation, step)
        if builder.has_layer(f"{name}.downsample.0"):
            x = builder.add_conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride=stride)
        return layers.ReLU(name=f"{name}.out")(layers.Add(name=f"{name}.add")([y, x]))

    blocks: list[Block] = [
        partial(block, f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1)
        for stage in builder.list_indices("layer")
        for number in builder.list_indices(f"layer{stage}.")
    ]
    return Architecture(stem, blocks, _pool_average)


def build_convnext(builder: LayerBuilder) -> Architecture:
    """Liu and others, arXiv 2201.03545."""

    def stem(x: Tensor) -> Tensor:
        return builder.add_layer_norm(builder.add_patches(x, "stem.0"), "stem.1")

    def block(stage: str, number: int, x: Tensor) -> Tensor:
        if number == 0 and builder.has_layer(f"{stage}.downsample.0"):
            x = builder.add_patches(
                builder.add_layer_norm(x, f"{stage}.downsample.0"), f"{stage}.downsample.1"
            )
        name = f"{stage}.blocks.{number}"
        y = builder.add_layer_norm(builder.add_conv(x, f"{name}.conv_dw"), f"{name}.norm")
        y = apply_gelu(builder.add_dense(y, f"{name}.mlp.fc1"))
        y = builder.add_dense(y, f"{name}.mlp.fc2", builder.tensors[f"{name}.gamma"])
        return layers.Add(name=f"{name}.add")([y, x])

    blocks: list[Block] = [
        partial(block, f"stages.{stage}", number)
        for stage in builder.list_indices("stages.")
        for number in builder.list_indices(f"stages.{stage}.blocks.")
    ]
    return Architecture(
        stem, blocks, lambda x: builder.add_layer_norm(_pool_average(x), "head.norm")
    )


def build_efficientnet(builder: LayerBuilder) -> Architecture:
    """Tan and Le, arXiv 1905.11946."""
    blocks = _build_inverted_blocks(builder, ["silu"] * 7, ("silu", "sigmoid"))
    blocks.append(lambda x: builder.add_conv(x, "conv_head", "bn2", "silu"))
    return Architecture(
        lambda x: builder.add_conv(x, "conv_stem", "bn1", "silu", 2), blocks, _pool_average
    )


def build_mobilenet(builder: LayerBuilder) -> Architecture:
    """MobileNetV3-Large: Howard and others, arXiv 1905.02244."""
    blocks = _build_inverted_blocks(
        builder, ["relu"] * 3 + ["hard_silu"] * 3, ("relu", "hard_sigmoid")
    )
    blocks.append(lambda x: builder.add_conv(x, "blocks.6.0.conv", "blocks.6.0.bn1", "hard_silu"))

    def pool(x: Tensor) -> Tensor:
        x = layers.GlobalAveragePooling2D(keepdims=True, name="average")(x)
        return layers.Flatten(name="pooled")(
            builder.add_conv(x, "conv_head", activation="hard_silu")
        )

    return Architecture(
        lambda x: builder.add_conv(x, "conv_stem", "bn1", "hard_silu", 2), blocks, pool
    )


def _build_inverted_blocks(
    builder: LayerBuilder, activations: list[str], gate: tuple[str, str]
) -> list[Block]:
    """Inverted residual blocks with squeeze-and-excitation. The first stage has no expansion."""

    def block(name: str, activation: str, stride: int, x: Tensor) -> Tensor:
        has_expansion = builder.has_layer(f"{name}.conv_pwl")
        norms = (f"{name}.bn{n}" for n in (1, 2, 3))
        y = builder.add_conv(x, f"{name}.conv_pw", next(norms), activation) if has_expansion else x
        y = builder.add_conv(y, f"{name}.conv_dw", next(norms), activation, stride)
        if builder.has_layer(f"{name}.se.conv_reduce"):
            weights = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}.se.pool")(y)
            weights = builder.add_conv(weights, f"{name}.se.conv_reduce", activation=gate[0])
            weights = builder.add_conv(weights, f"{name}.se.conv_expand", activation=gate[1])
            y = layers.Multiply(name=f"{name}.se")([y, weights])
        y = builder.add_conv(
            y, f"{name}.conv_pwl" if has_expansion else f"{name}.conv_pw", next(norms)
        )
        has_shortcut = stride == 1 and y.shape[-1] == x.shape[-1]
        return layers.Add(name=f"{name}.add")([y, x]) if has_shortcut else y

    return [
        partial(block, f"blocks.{stage}.{n}", activation, 1 if n else STAGE_STRIDES[stage])
        for stage, activation in enumerate(activations)
        for n in builder.list_indices(f"blocks.{stage}.")
    ]
