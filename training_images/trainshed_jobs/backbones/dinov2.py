"""DINOv2 (Oquab and others, arXiv 2304.07193), as Hugging Face's transformers lays it out."""

import math
from functools import partial
from itertools import product

import numpy as np

from trainshed_jobs.backbones.layer_builder import (
    Architecture,
    Block,
    LayerBuilder,
    Tensor,
    apply_gelu,
)
from trainshed_jobs.runtime.backend import GPUS, keras, ops

layers = keras.layers
HEAD_WIDTH, PATCH_SIDE = 64, 14
# Attention is quadratic in the patch count, and was pretrained on at most 37×37 patches.
MAX_UNTILED_PATCH_COUNT, MAX_TILE_SIDE = 2048, 28


def build_dinov2(builder: LayerBuilder) -> Architecture:
    numbers = builder.list_indices("encoder.layer.")
    blocks: list[Block] = [partial(_add_block, builder, f"encoder.layer.{n}") for n in numbers]
    return Architecture(partial(_embed_tokens, builder), blocks, partial(_pool_tokens, builder))


def _embed_tokens(builder: LayerBuilder, x: Tensor) -> Tensor:
    """The class token, then a token for each patch, row by row."""
    x = builder.add_patches(x, "embeddings.patch_embeddings.projection", "patches")
    _, rows, columns, width = x.shape

    pretrained_positions = builder.tensors["embeddings.position_embeddings"][0]
    side = math.isqrt(len(pretrained_positions) - 1)
    grid = pretrained_positions[1:].reshape(side, side, width)
    resampled = _build_bicubic_matrix(side, columns) @ np.tensordot(
        _build_bicubic_matrix(side, rows), grid, axes=1
    )
    first = pretrained_positions[:1] + builder.tensors["embeddings.cls_token"][0]
    positions = np.concatenate([first, resampled.reshape(-1, width)])

    x = layers.Reshape((rows * columns, width), name="tokens")(x)
    x = layers.ZeroPadding1D((1, 0), name="class_token")(x)
    # Of Keras's own layers, this one can hold a bias for each position.
    layer = layers.EinsumDense(
        "btc,c->btc", positions.shape, bias_axes="tc", kernel_initializer="ones", name="positions"
    )
    return builder.add_layer(layer, [np.ones(width), positions], x)


def _build_bicubic_matrix(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resampling, as used in pretraining, as a matrix of shape (new, old)."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t = np.abs(taps - centres)
    weights = np.where(t <= 1, (1.25 * t - 2.25) * t**2 + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])


def _add_block(builder: LayerBuilder, name: str, x: Tensor) -> Tensor:
    _, tokens, width = x.shape
    heads = width // HEAD_WIDTH
    # One row a token makes each dense layer a single product, which the CPU library can fuse.
    x = ops.reshape(x, (-1, width))

    dense = partial(builder.add_dense, fold_scale=not builder.full_finetune)

    y = builder.add_layer_norm(x, f"{name}.norm1")
    query, key, value = (
        ops.reshape(
            dense(y, f"{name}.attention.attention.{role}", scale), (-1, tokens, heads, HEAD_WIDTH)
        )
        for role, scale in (("query", HEAD_WIDTH**-0.5), ("key", None), ("value", None))
    )
    if tokens > 1 + MAX_UNTILED_PATCH_COUNT:
        rows, columns = (side // PATCH_SIDE for side in builder.image_size)
        y = compute_tiled_attention(query, key, value, split_into_tiles(rows, columns))
    else:
        y = _compute_attention(query, key, value)
    y = ops.reshape(y, (-1, width))
    scale = builder.tensors[f"{name}.layer_scale1.lambda1"]
    x = x + dense(y, f"{name}.attention.output.dense", scale)

    y = apply_gelu(dense(builder.add_layer_norm(x, f"{name}.norm2"), f"{name}.mlp.fc1"))
    x = x + dense(y, f"{name}.mlp.fc2", builder.tensors[f"{name}.layer_scale2.lambda1"])
    return layers.Identity(name=f"{name}.out")(ops.reshape(x, (-1, tokens, width)))


def split_into_tiles(row_count: int, column_count: int) -> np.ndarray:
    """Return each tile's token indices, the class token first: (tile_count, tokens_per_tile).

    The tiles are of equal size, so they overlap where a side does not divide evenly.
    """
    tokens = 1 + np.arange(row_count * column_count).reshape(row_count, column_count)

    def split_side(length: int) -> list[slice]:
        count = math.ceil(length / MAX_TILE_SIDE)
        side = math.ceil(length / count)
        return [
            slice(start, start + side) for start in np.linspace(0, length - side, count, dtype=int)
        ]

    tiles = product(split_side(row_count), split_side(column_count))
    return np.array([[0, *tokens[tile].flat] for tile in tiles], np.int32)


def compute_tiled_attention(query: Tensor, key: Tensor, value: Tensor, tiles: np.ndarray) -> Tensor:
    """A patch attends to its own tile. The class token gets the mean of all tiles' results."""
    (tile_count, tile_size), head_shape = tiles.shape, query.shape[2:]
    by_tile = (
        ops.reshape(ops.take(each, tiles.ravel(), axis=1), (-1, tile_size, *head_shape))
        for each in (query, key, value)
    )
    y = ops.reshape(_compute_attention(*by_tile), (-1, tile_count * tile_size, *head_shape))
    first_positions = np.unique(tiles, return_index=True)[1].astype(np.int32)
    class_positions = np.arange(0, tiles.size, tile_size, dtype=np.int32)
    class_token = ops.mean(ops.take(y, class_positions, axis=1), axis=1, keepdims=True)
    return ops.concatenate([class_token, ops.take(y, first_positions[1:], axis=1)], axis=1)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """All have the shape (batch, tokens, heads, HEAD_WIDTH). `query` is already scaled."""
    # The fused kernel is for training only: a saved model is float32, and must export to ONNX.
    if GPUS and query.dtype != "float32":
        return ops.dot_product_attention(query, key, value, scale=1.0)
    query, value = ops.transpose(query, (0, 2, 1, 3)), ops.transpose(value, (0, 2, 1, 3))
    attention = ops.softmax(ops.matmul(query, ops.transpose(key, (0, 2, 3, 1))))
    return ops.transpose(ops.matmul(attention, value), (0, 2, 1, 3))


def _pool_tokens(builder: LayerBuilder, x: Tensor) -> Tensor:
    """Concatenate the class token and the mean patch token, as in the paper's linear evaluation."""
    x = builder.add_layer_norm(x, "layernorm")
    patches = layers.GlobalAveragePooling1D(name="average")(x[:, 1:])
    return layers.Concatenate(name="pooled")([x[:, 0], patches])
