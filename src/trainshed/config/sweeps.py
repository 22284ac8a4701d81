"""Hyperparameter sweeps: a list-valued setting expands to one candidate per value."""

import math
import re
from itertools import product
from typing import Any

from trainshed.config.base import NAME_PATTERN

MAX_CANDIDATES = 64
NON_SWEEPABLE_KEYS = ("name", "resources", "prune")
# A candidate key, optionally followed by a nested key.
KeyPath = tuple[str, ...]


def count_combinations(entry: Any) -> int:
    return math.prod(
        sum(math.prod(map(len, _get_list_values(value).values())) for value in values)
        for values in _get_sweep_axes(entry).values()
    )


def expand_sweep(entry: Any) -> list[Any]:
    """Return the Cartesian product of the entry's lists, naming each candidate by its values."""
    axes = _get_sweep_axes(entry)
    if not axes:
        return [entry]
    points = _enumerate_grid({path: _expand_nested_lists(values) for path, values in axes.items()})
    grid = [_apply_grid_point(entry, point) for point in points]
    stems = [item.get("name") or get_default_candidate_name(item) for item in grid]
    stem_paths = () if entry.get("name") else (("recipe",), ("model",))
    names = [
        "-".join(
            [
                str(stem),
                *(
                    _format_name_suffix(key_path, value)
                    for key_path, value in point.items()
                    if key_path not in stem_paths
                ),
            ]
        )
        for stem, point in zip(stems, points, strict=True)
    ]
    if len(set(names)) < len(names) or not all(re.match(NAME_PATTERN, name) for name in names):
        names = [f"{stem}-{number}" for number, stem in enumerate(stems, 1)]
    return [{"prune": True} | item | {"name": name} for item, name in zip(grid, names, strict=True)]


def get_default_candidate_name(keys: dict[str, Any]) -> str:
    """Return the custom model's function name, or else the recipe name."""
    return _slugify(str(keys.get("model") or keys.get("recipe")).rpartition(":")[2])[:40] or "own"


def allow_lists(schema: dict[str, Any]) -> None:
    """Modify a section's JSON Schema in place to accept a list for each sweepable key."""
    for key, scalar_schema in schema["properties"].items():
        if key not in NON_SWEEPABLE_KEYS or key in schema.get("required", ()):
            annotations = {
                k: scalar_schema.pop(k)
                for k in ("title", "description", "default")
                if k in scalar_schema
            }
            list_schema = {"type": "array", "items": scalar_schema, "minItems": 1}
            schema["properties"][key] = annotations | {"anyOf": [scalar_schema, list_schema]}


def _get_sweep_axes(entry: Any) -> dict[KeyPath, list[Any]]:
    axes: dict[KeyPath, list[Any]] = {}
    for key, value in entry.items() if isinstance(entry, dict) else ():
        if key in NON_SWEEPABLE_KEYS or (key == "image_size" and _is_single_image_size(value)):
            continue
        if isinstance(value, list) and value:
            axes[key,] = value
        axes |= {(key, inner): values for inner, values in _get_list_values(value).items()}
    return axes


def _get_list_values(keys: Any) -> dict[str, list[Any]]:
    items = keys.items() if isinstance(keys, dict) else ()
    return {key: value for key, value in items if isinstance(value, list) and value}


def _enumerate_grid(axes: dict[Any, list[Any]]) -> list[dict[Any, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _expand_nested_lists(values: list[Any]) -> list[Any]:
    """Expand lists nested in a value, as in `[adam, {name: sgd, momentum: [0, 0.9]}]`."""
    return [
        value | point if point else value
        for value in values
        for point in _enumerate_grid(_get_list_values(value))
    ]


def _is_single_image_size(value: Any) -> bool:
    """Return whether `value` is a `[height, width]` pair rather than a sweep."""
    return isinstance(value, list) and len(value) == 2 and not any(map(_is_nested, value))


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _apply_grid_point(entry: dict[str, Any], point: dict[KeyPath, Any]) -> dict[str, Any]:
    result = dict(entry)
    for (key, *inner), value in point.items():
        result[key] = result[key] | {inner[0]: value} if inner else value
    return result


def _format_name_suffix(key_path: KeyPath, value: Any) -> str:
    """Format a swept value: `resnet18` is unchanged, a `learning_rate` of 0.01 is `lr0_01`."""
    if isinstance(value, list) and not any(map(_is_nested, value)):
        value = "x".join(map(str, value))
    text = "" if _is_nested(value) else str(value).rpartition(":")[2]
    if text[:1].isalpha() and text.lower() not in ("true", "false", "auto"):
        return _slugify(text)
    words = str(key_path[-1]).split("_")
    key = "".join(word[:1] for word in words) if len(words) > 1 else words[0]
    return _slugify(key + text)


def _slugify(text: str) -> str:
    return re.sub("[^a-z0-9-]+", "_", text.lower()).strip("_-")
