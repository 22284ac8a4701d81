"""Runs a model uncompiled when XLA rejects it. Keras enables XLA whenever there is a GPU."""

from collections.abc import Callable
from typing import Any

from trainshed.common.finding import emit_findings
from trainshed.common.finding_kinds.runtime import XLA_FALLBACK
from trainshed_jobs.runtime.backend import ON_TENSORFLOW, keras


def wrap_with_xla_fallback[T](
    model: keras.Model, build_function: Callable[[], Callable[..., T]]
) -> Callable[..., T]:
    """`build_function` returns a function that runs `model` according to its `jit_compile`.

    Compilation fails before any variable is updated, so the call is safe to repeat. An error that
    XLA did not cause is raised again by the uncompiled call.
    """
    function = build_function()
    if not (ON_TENSORFLOW and model.jit_compile):
        return function
    from tensorflow import errors

    is_compiled = True

    def call_function(*arguments: Any) -> T:
        nonlocal function, is_compiled
        if is_compiled:
            try:
                return function(*arguments)
            except (errors.InvalidArgumentError, errors.UnimplementedError, errors.NotFoundError):
                message = "XLA cannot compile this model, so it runs uncompiled."
                emit_findings([XLA_FALLBACK.create_finding(message)])
                model.jit_compile = is_compiled = False
                model.make_predict_function(force=True)
                function = build_function()
        return function(*arguments)

    return call_function
