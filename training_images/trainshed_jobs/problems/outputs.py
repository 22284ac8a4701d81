"""The output layers of a saved model."""

from collections.abc import Callable
from typing import Any


def build_target_outputs(
    logits: Any, target_slices: list[slice], name: str, create_layer: Callable[..., Any]
) -> Any:
    """Apply `create_layer(name=...)` to `logits`; return a list if there are several targets."""
    if len(target_slices) == 1:
        return create_layer(name=name)(logits)
    return [
        create_layer(name=f"{name}_{number}")(logits[:, columns])
        for number, columns in enumerate(target_slices, 1)
    ]
