"""Faster replacements for Keras layers, for training. Saved models contain none."""

from typing import Any

from trainshed_jobs.runtime.backend import GPUS, ON_TENSORFLOW, keras, ops


class FusedBatchNormalization(keras.layers.BatchNormalization):
    """One half-precision kernel where Keras has a dozen float32 operations. Takes `scale=False`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(autocast=False, **options)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if not (training and ON_TENSORFLOW):
            return super().call(inputs, training)
        import tensorflow as tf

        outputs, *statistics = tf.compat.v1.nn.fused_batch_norm(
            inputs, ops.ones(self.beta.shape), self.beta.value, epsilon=self.epsilon
        )
        for moving, batch_value in zip(
            (self.moving_mean, self.moving_variance), statistics, strict=True
        ):
            moving.assign(moving * self.momentum + batch_value * (1 - self.momentum))
        return outputs


class FastMaxPooling2D(keras.layers.MaxPooling2D):
    """2×2 pooling as a reduction, whose gradient XLA fuses on a GPU, unlike a window's."""

    def call(self, inputs: Any) -> Any:
        _, height, width, channels = inputs.shape
        if not GPUS or height % 2 or width % 2:
            return super().call(inputs)
        blocks = ops.reshape(inputs, (-1, height // 2, 2, width // 2, 2, channels))
        return ops.max(blocks, axis=(2, 4))
