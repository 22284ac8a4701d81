"""Read the user's pod template, and merge pod manifests."""

from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

import yaml

from trainshed.common.errors import InputError

REPLACED_LIST_KEYS = ("command", "args")


def read_pod_template(path: str | None) -> dict[str, Any]:
    """Return the manifest at `path`, with at least one container. No `path` gives an empty one."""
    empty_template: dict[str, Any] = {"spec": {"containers": [{}]}}
    if not path:
        return empty_template
    try:
        template = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read TRAINSHED_POD_TEMPLATE {path}: {error}") from None
    spec = template.get("spec") or {} if isinstance(template, dict) else None
    containers = spec.get("containers") or [] if isinstance(spec, dict) else None
    if not (isinstance(containers, list) and all(isinstance(each, dict) for each in containers)):
        raise InputError(
            f"TRAINSHED_POD_TEMPLATE {path} is not a pod manifest: expected a mapping in which "
            "`spec.containers` is a list of mappings."
        )
    return merge_manifests(empty_template, template)


def merge_manifests(base: Any, override: Any, key: str = "") -> Any:
    """Merge recursively. The provider's merge would replace whole fields, such as `resources`.

    Mappings merge by key and `containers` by index. Other lists are concatenated without
    duplicates, except for REPLACED_LIST_KEYS. Otherwise `override` wins, unless it is None.
    """
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {
            name: merge_manifests(base.get(name), value, name)
            for name, value in override.items()
            if value is not None
        }
    if isinstance(base, list) and isinstance(override, list) and key not in REPLACED_LIST_KEYS:
        if key == "containers":
            pairs: Iterable[tuple[Any, Any]] = zip_longest(base, override, fillvalue={})
            return [merge_manifests(*pair) for pair in pairs]
        return base + [item for item in override if item not in base]
    if isinstance(override, dict):
        return merge_manifests({}, override)
    return override
