"""Turn a Python caller's data into a source that the pipeline reads."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError
from trainshed.datasets.label_sets import EMPTY_SET, SEPARATOR
from trainshed.modalities.registry import MODALITIES


class CallerSource(NamedTuple):
    data: str | list[str]
    label: str | None


@contextmanager
def open_caller_source(
    name: str, data: Any, labels: Any, label: str | None, role: str = "training"
) -> Iterator[CallerSource]:
    """Yield the location of `data`, which is written to a temporary file if it is in memory.

    That file's path depends only on `name` and `role`, so that the gate sees one source.
    """
    is_path = isinstance(data, str | os.PathLike)
    if not (is_path or hasattr(data, "__len__")):
        if not hasattr(data, "__iter__"):
            raise InputError(f"`data` must be a path, images or rows, not {type(data).__name__}.")
        data = list(data)
    if is_path and labels is not None:
        raise InputError("`labels` applies to data in memory. For a file's column, use `label`.")
    if is_path:
        yield CallerSource(os.fspath(data), label)
        return
    if not len(data):
        raise InputError("`data` is empty.")
    if labels is None and all(isinstance(item, str | os.PathLike) for item in _list_items(data)):
        yield CallerSource(list(map(os.fspath, data)), label)
        return
    parent = Environment.from_environ().home / "in-memory"
    directory = parent / re.sub(r"[^\w-]", "_", f"{name}-{role}")
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        shutil.rmtree(directory, ignore_errors=True)  # left by a killed process
        directory.mkdir()
        try:
            texts = None if labels is None else _format_labels(labels)
            for modality in MODALITIES:
                if written := modality.write_objects(data, texts, label, directory):
                    break
            else:
                raise InputError(f"`data` is a {type(data).__name__} of neither images nor rows.")
            yield CallerSource(*written)
        finally:
            shutil.rmtree(directory)


def _list_items(data: Any) -> list[Any] | tuple[Any, ...]:
    return data if isinstance(data, list | tuple) else [data]


def _format_labels(labels: Any) -> list[str]:
    """Return a cell per example. A row of indicators becomes the indices of its ones."""
    if isinstance(labels, str):
        raise InputError("`labels` must have one entry per example. To name a column, use `label`.")
    if hasattr(labels, "__array__"):
        array = np.asarray(labels)
        is_indicator = array.ndim == 2 and array.shape[1] > 1
        if is_indicator and not np.isin(array, (0, 1)).all():
            raise InputError(f"`labels` of shape {array.shape} must hold only 0 and 1.")
        labels = map(np.flatnonzero, array) if is_indicator else array.ravel().tolist()
    return list(map(_format_label, labels))


def _format_label(label: Any) -> str:
    if isinstance(label, list | tuple | set | np.ndarray):
        return SEPARATOR.join(sorted(map(_format_label, label))) or EMPTY_SET
    if isinstance(label, float | np.floating):
        return "" if np.isnan(label) else np.format_float_positional(label, trim="-")
    return "" if label is None or str(label) == "<NA>" else str(label)
