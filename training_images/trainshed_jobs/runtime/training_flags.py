"""Removes `training=True` from the layer calls that a saved model records.

Keras has recorded that default of preprocessing layers such as `Resizing`. It propagates to the
layers after them, so inference would run BatchNorm and Dropout in training mode.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

CONFIG_NAME = "config.json"


def clear_training_flags(model_file: Path) -> None:
    """Rewrites `model_file` in place, and only if it records such a call."""

    def clear_flag(node: dict[str, Any]) -> dict[str, Any]:
        if "args" in node and node.get("kwargs", {}).get("training") is True:
            node["kwargs"]["training"] = False
        return node

    with zipfile.ZipFile(model_file) as archive:
        text = archive.read(CONFIG_NAME)
        config = json.loads(text, object_hook=clear_flag)
        if config == json.loads(text):
            return
        members = [(info, archive.read(info)) for info in archive.infolist()]
    with zipfile.ZipFile(model_file, "w") as archive:
        for info, content in members:
            archive.writestr(info, json.dumps(config) if info.filename == CONFIG_NAME else content)
