"""The gradient with respect to an input, which Keras's API does not provide."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trainshed_jobs.runtime.backend import ON_TENSORFLOW, ops


def compile_gradient(function: Callable[[Any], Any]) -> Callable[[np.ndarray], np.ndarray]:
    """Compile the gradient of a scalar `function`: an array to float32 of the same shape."""
    if ON_TENSORFLOW:
        import tensorflow as tf

        derivative = tf.function(lambda x: tf.gradients(function(x), x)[0], autograph=False)
    else:
        import jax

        derivative = jax.jit(jax.grad(function))
    return lambda x: ops.convert_to_numpy(derivative(ops.convert_to_tensor(x, "float32")))
