"""Import of the function that a candidate's `model` names, from the run's code archive."""

import importlib
import sys
import traceback
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from trainshed.common.errors import InputError


@contextmanager
def import_model_function(archive: Path, model: str) -> Iterator[Callable[..., Any]]:
    """Yield the function `model`, given as "module:function", from the zip file `archive`.

    The modules are unloaded on exit, because the next candidate's may have the same names.
    """
    with zipfile.ZipFile(archive) as files:
        modules = [name.removesuffix(".py") for name in files.namelist()]
    if conflicts := [name for name in modules if name in sys.modules]:
        raise InputError(f"{conflicts[0]}.py has the name of a module that is in use. Rename it.")
    module, _, name = model.partition(":")
    sys.path.insert(0, str(archive))
    try:
        with _convert_to_input_error(model, archive):
            imported = importlib.import_module(module)
        if not callable(function := getattr(imported, name, None)):
            defined = [
                key
                for key, value in vars(imported).items()
                if getattr(value, "__module__", "") == module
            ]
            raise InputError(f"{module}.py has no function {name}. It has: {', '.join(defined)}.")
        yield _convert_to_input_error(model, archive)(function)
    finally:
        sys.path.remove(str(archive))
        for module_name in modules:
            sys.modules.pop(module_name, None)


@contextmanager
def _convert_to_input_error(model: str, archive: Path) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # standard output is for `--json`
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if Path(frame.filename).parent == archive]
        location = (
            f" in {Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno}"
            if user_frames
            else ""
        )
        raise InputError(f"{model} failed{location}: {type(error).__name__}: {error}") from None
