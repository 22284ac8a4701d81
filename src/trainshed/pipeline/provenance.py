"""All that determines a piece of work, so that unchanged work is reused and changed work never."""

import hashlib
import json
import os
import platform
from functools import cache
from importlib import metadata
from typing import Any

TRAINER_VERSION = 1
"""Increment when code that all recipes share would give a different model for equal settings."""
GATE_VERSION = 2
"""Increment when the same predictions would give a different winner or decision."""
LIBRARIES = ("keras", "tensorflow", "jax", "numpy", "pillow", "scipy", "scikit-learn", "catboost")


def compute_digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


@cache
def get_software_identity() -> dict[str, Any]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {
        "trainer": TRAINER_VERSION,
        "backend": os.getenv("KERAS_BACKEND", "tensorflow"),
        "libraries": {name: found.version for name, found in installed.items() if found},
    }


def get_software_metadata() -> dict[str, Any]:
    """Return the software identity, plus versions that are recorded but do not affect reuse."""
    return get_software_identity() | {
        "trainshed": metadata.version("trainshed"),
        "python": platform.python_version(),
        "image": os.getenv("TRAINSHED_IMAGE"),
    }
