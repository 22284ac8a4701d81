"""Check that optional dependencies are installed."""

import shlex
import sys
from importlib.util import find_spec

from trainshed.common.errors import TrainshedError

MODULES_BY_EXTRA = {
    "train": ("keras", "catboost", "huggingface_hub", "safetensors"),
    "airflow": ("airflow", "kubernetes", "psutil"),
    "onnx": ("tf2onnx", "onnxruntime"),
}


def require_extras(*extras: str) -> None:
    """Raise `TrainshedError`, with an install command, if any of `extras` is missing."""
    if missing := [extra for extra in extras if not all(map(find_spec, MODULES_BY_EXTRA[extra]))]:
        raise TrainshedError(
            f"This needs the packages of trainshed[{','.join(missing)}]. Install them with:\n"
            f"  {shlex.join(_build_install_command(missing))}"
        )


def _build_install_command(extras: list[str]) -> list[str]:
    """List the extras' requirements, since an index's `trainshed` may be another package."""
    from importlib import metadata  # slow to import

    distribution = metadata.distribution("trainshed")
    requirements = (line.partition(";") for line in distribution.requires or ())
    packages = [
        package.strip()
        for package, _, marker in requirements
        if any(f"'{extra}'" in marker.replace('"', "'") for extra in extras)
    ]
    if (distribution.read_text("INSTALLER") or "").strip() == "uv" and not find_spec("pip"):
        return ["uv", "pip", "install", "--python", sys.executable, *packages]
    return [sys.executable, "-m", "pip", "install", *packages]
