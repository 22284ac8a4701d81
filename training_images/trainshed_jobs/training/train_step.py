"""Many optimizer steps in one compiled call, on one device or data-parallel on several.

A small model's step takes less time than a call from Python does.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from trainshed_jobs.runtime.backend import GPUS, ON_TENSORFLOW, keras
from trainshed_jobs.runtime.inference import iterate_layers
from trainshed_jobs.runtime.xla import wrap_with_xla_fallback

RunSteps = Callable[[np.ndarray, list[Any], Any, int], np.ndarray]
"""`(learning_rates, inputs, targets, start)`: run one step for each learning rate.

`inputs` and `targets` have the shape (batch_count, batch_size, ...), and the first step takes the
batch at index `start`. Returns the loss and the accuracy, with the shape (len(learning_rates), 2).
"""
PerExampleFunction = Callable[[Any, Any], Any]


def mirror_variables(devices: Sequence[str]) -> AbstractContextManager[Any]:
    """Variables that are created in this context have a replica on each device."""
    return _get_strategy(tuple(devices)).scope() if len(devices) > 1 else nullcontext()


def compile_steps(
    model: keras.Model,
    optimizer: keras.Optimizer,
    loss: PerExampleFunction,
    accuracy: PerExampleFunction,
) -> RunSteps:
    if ON_TENSORFLOW and optimizer.global_clipnorm:  # each replica clips its part of the gradient
        optimizer.global_clipnorm /= model.distribute_strategy.num_replicas_in_sync
    # Keras checks only the outermost model, which is float32 around an augmented network.
    if any(layer.compute_dtype == "float16" for layer in iterate_layers(model)):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    metrics = [keras.metrics.MeanMetricWrapper(accuracy, name="accuracy")]
    model.compile(optimizer, loss, metrics=metrics, auto_scale_loss=False)
    model.optimizer.build(model.trainable_variables)
    if ON_TENSORFLOW:
        return wrap_with_xla_fallback(model, lambda: _build_tensorflow_loop(model, accuracy))
    return _build_jax_loop(model)


def _pack_inputs(inputs: list[Any]) -> Any:
    return inputs if len(inputs) > 1 else inputs[0]


def _build_jax_loop(model: keras.Model) -> RunSteps:
    import jax

    optimizer = model.optimizer
    groups = (model.trainable_variables, model.non_trainable_variables, optimizer.variables)
    # The metrics create their variables in the first call, which must precede tracing.
    model.compute_metrics(None, *[np.zeros((1, *model.outputs[0].shape[1:]), np.float32)] * 2)

    @partial(jax.jit, donate_argnums=0)
    def run_step(state: Any, rate: Any, targets: Any, *inputs: Any) -> Any:
        *model_state, optimizer_state = state
        mapping = list(zip(optimizer.variables, optimizer_state, strict=True))
        with keras.StatelessScope(mapping) as scope:
            optimizer.learning_rate = rate
        optimizer_state = [scope.get_current_value(each) for each in optimizer.variables]
        metrics_state = [jax.numpy.zeros(each.shape) for each in model.metrics_variables]
        logs, (*state, _) = model.train_step(
            (*model_state, optimizer_state, metrics_state), (_pack_inputs(list(inputs)), targets)
        )
        return state, jax.numpy.stack([logs["loss"], logs["accuracy"]])

    # `start` and `stop` are traced, so one executable serves any number of steps.
    @partial(jax.jit, donate_argnums=0)
    def run_compiled_loop(state: Any, tensors: list[Any], start: Any, stop: Any) -> Any:
        def run_iteration(index: Any, carry: Any) -> Any:
            state, result = run_step(carry[0], *(each[index] for each in tensors))
            return state, carry[1].at[index].set(result)

        results = jax.numpy.zeros((len(tensors[0]), 2))
        return jax.lax.fori_loop(start, stop, run_iteration, (state, results))

    def run_steps(rates: np.ndarray, inputs: list[Any], targets: Any, start: int) -> np.ndarray:
        stop = start + len(rates)
        tensors = [np.pad(rates, (start, len(targets) - stop)), targets, *inputs]
        state = [[variable.value for variable in group] for group in groups]
        if GPUS:
            state, results = run_compiled_loop(state, tensors, start, stop)
        else:  # on a CPU, XLA's convolutions are ten times slower inside a loop
            arrays = [np.asarray(each) for each in tensors]
            results = np.zeros((stop, 2), np.float32)
            for index in range(start, stop):
                state, results[index] = run_step(state, *(each[index] for each in arrays))
        for group, values in zip(groups, state, strict=True):
            for variable, value in zip(group, values, strict=True):
                variable.assign(value)
        return np.asarray(results)[start:stop]

    return run_steps


@cache
def _get_strategy(devices: tuple[str, ...]) -> Any:
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(list(devices))


def _build_tensorflow_loop(model: keras.Model, accuracy: PerExampleFunction) -> RunSteps:
    import tensorflow as tf

    strategy, optimizer = model.distribute_strategy, model.optimizer
    replica_count = strategy.num_replicas_in_sync

    def run_step(batch: list[Any]) -> Any:
        if replica_count > 1:
            replica_index = tf.distribute.get_replica_context().replica_id_in_sync_group
            batch = [tf.stack(tf.split(each, replica_count))[replica_index] for each in batch]
        targets, *inputs = batch
        with tf.GradientTape() as tape:
            logits = model(_pack_inputs(inputs), training=True)
            loss = model.compute_loss(y=targets, y_pred=logits)  # divided by `replica_count`
            scaled_loss = optimizer.scale_loss(loss)
        weights = model.trainable_weights
        gradients = tape.gradient(scaled_loss, weights, unconnected_gradients="zero")
        if replica_count > 1:  # Keras checks only the first replica's gradients for an overflow
            gradients = tf.distribute.get_replica_context().all_reduce("mean", gradients)
        optimizer.apply(gradients, weights)
        return tf.stack([loss, tf.reduce_mean(accuracy(targets, logits)) / replica_count])

    if model.jit_compile and replica_count == 1:
        run_step = tf.function(run_step, jit_compile=True, autograph=False)

    def run_loop(rates: Any, start: Any, *tensors: Any) -> Any:
        def run_iteration(index: Any, results: Any) -> Any:
            optimizer.learning_rate = rates[index]
            parts = strategy.run(run_step, ([each[start + index] for each in tensors],))
            return index + 1, results.write(index, strategy.reduce("sum", parts, axis=None))

        step_count = tf.size(rates)
        _, results = tf.while_loop(
            lambda index, _: index < step_count,
            run_iteration,
            (0, tf.TensorArray(tf.float32, step_count)),
            parallel_iterations=1,
        )
        return results.stack()

    @cache
    def trace_loop(*specs: Any) -> Any:
        signature = (tf.TensorSpec([None]), tf.TensorSpec([], tf.int32), *specs)
        return tf.function(run_loop, input_signature=signature, autograph=False)

    def run_steps(rates: np.ndarray, inputs: list[Any], targets: Any, start: int) -> np.ndarray:
        tensors = (targets, *inputs)
        specs = (tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in tensors)
        return trace_loop(*specs)(rates, start, *tensors).numpy()

    return run_steps
