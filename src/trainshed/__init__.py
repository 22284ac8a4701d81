"""Trainshed's Python API, and what workers and pods share. See docs/python.md.

The attributes are imported on first use, so that `import trainshed` loads nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainshed.api.functions import (
        evaluate,
        import_model,
        load,
        monitor,
        predict,
        suggest,
        train,
    )
    from trainshed.common.errors import InputError, TrainshedError

__all__ = [
    "InputError",
    "TrainshedError",
    "evaluate",
    "import_model",
    "load",
    "monitor",
    "predict",
    "suggest",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "common.errors" if name.endswith("Error") else "api.functions"
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
