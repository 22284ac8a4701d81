"""Keras, configured for this machine. Import it from this module only."""

import atexit
import gc
import os
import platform
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from trainshed.common.concurrency import get_cpu_count
from trainshed.common.errors import InputError
from trainshed_jobs.runtime.gpu_diagnosis import diagnose_missing_gpus

__all__ = ["get_hardware_info", "keras", "ops", "use_precision"]

# The first CUDA compute capability with bfloat16 instructions (Ampere).
BFLOAT16_CAPABILITY = 8


@contextmanager
def _suppress_stderr_unless_error() -> Iterator[None]:
    """TensorFlow's libraries write to the descriptor before any log setting takes effect."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except BaseException:
            captured.seek(0)
            os.write(original, captured.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextmanager
def _freeze_gc() -> Iterator[None]:
    """Garbage collection of the import's long-lived objects takes a third of its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _defer_signals() -> Iterator[None]:
    """A `KeyboardInterrupt` inside TensorFlow's import aborts the process."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main_thread else ()
    received: list[int] = []
    handlers = [signal.signal(each, lambda number, _: received.append(number)) for each in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
        for received_number in received:
            signal.raise_signal(received_number)


os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# By default both backends reserve most of the GPU's memory at the first operation.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Created on first use. TensorFlow reads this flag while it is imported.
COMPILATION_DIRECTORY = Path(tempfile.gettempdir(), f"trainshed-xla-{secrets.token_hex(8)}")
atexit.register(shutil.rmtree, COMPILATION_DIRECTORY, ignore_errors=True)
os.environ["TF_XLA_FLAGS"] = (
    f"{os.getenv('TF_XLA_FLAGS', '')} --tf_xla_persistent_cache_directory={COMPILATION_DIRECTORY}"
)

with _defer_signals(), _suppress_stderr_unless_error(), _freeze_gc():
    import keras
    from keras import ops

    ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
    if ON_TENSORFLOW:
        import tensorflow as tf

        BACKEND_VERSION = f"tensorflow {tf.__version__}"
        tf.get_logger().setLevel("ERROR")
        # TF32 rounds float32 operands to a 10-bit mantissa, so a GPU would disagree with a CPU.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(get_cpu_count()))
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
        _details = [
            tf.config.experimental.get_device_details(device)
            for device in tf.config.list_physical_devices("GPU")
        ]
        GPUS = [details.get("device_name", "GPU") for details in _details]
        _capabilities = [details.get("compute_capability", (0,))[0] for details in _details]
    else:
        import jax

        BACKEND_VERSION = f"jax {jax.__version__}"
        jax.config.update("jax_default_matmul_precision", "highest")  # disables TF32
        _devices = [device for device in jax.devices() if device.platform != "cpu"]
        GPUS = [device.device_kind for device in _devices]
        _capabilities = [float(getattr(device, "compute_capability", 0)) for device in _devices]
        if GPUS:
            jax.config.update("jax_compilation_cache_dir", str(COMPILATION_DIRECTORY))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

keras.config.set_image_data_format("channels_last")


@cache
def _read_cpu_info() -> dict[str, str]:
    file = Path("/proc/cpuinfo")
    lines = file.read_text().splitlines() if file.exists() else []
    return {key.strip(): value.strip() for key, _, value in (n.partition(":") for n in lines)}


def select_fast_policy() -> str:
    """Half precision where the hardware has it; emulated, it is slower than float32."""
    if GPUS:
        return "mixed_bfloat16" if min(_capabilities) >= BFLOAT16_CAPABILITY else "mixed_float16"
    native = {"avx512_bf16", "amx_bf16"} & set(_read_cpu_info().get("flags", "").split())
    return "mixed_bfloat16" if native and ON_TENSORFLOW else "float32"


@contextmanager
def use_precision(*, exact: bool) -> Iterator[None]:
    """Layers created in this context use float32 if `exact`, and else the fastest policy."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32" if exact else select_fast_policy())
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def get_replicas(variable: keras.Variable) -> tuple[Any, ...]:
    """The objects that stand for `variable` in an optimizer's `update_step`, one per device."""
    if not ON_TENSORFLOW:
        return (variable,)
    replicas = tf.distribute.get_strategy().experimental_local_results(variable.value)
    return (variable.value, *replicas)


def require_gpus(count: int) -> list[str]:
    """Return `count` GPU device names; raise `InputError` if fewer are visible."""
    if count > len(GPUS):
        raise InputError(
            f"`resources` asks for {'a GPU' if count == 1 else f'{count} GPUs'}, but this job sees "
            f"{len(GPUS) or 'none'}. Use the GPU image on a node with NVIDIA's driver, or lower "
            f"`gpus`.{'' if GPUS else diagnose_missing_gpus(keras.backend.backend())}"
        )
    if count > 1 and not ON_TENSORFLOW:
        raise InputError("Only the TensorFlow backend trains on several GPUs. Set `gpus: 1`.")
    return [f"/gpu:{index}" for index in range(count)]


def get_hardware_info() -> dict[str, Any]:
    return {
        "processor": _read_cpu_info().get("model name", platform.machine()),
        "cpus": get_cpu_count(),
        "gpus": GPUS,
        "backend": keras.backend.backend(),
        "precision": select_fast_policy(),
    }
