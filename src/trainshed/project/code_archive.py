"""Custom model source files, read from the project directory and stored by content hash."""

import ast
import hashlib
import io
import os
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainshed.common.errors import InputError
from trainshed.storage import Store
from trainshed.storage.base import compute_file_sha256

MAX_SOURCE_BYTES = 1_000_000


def get_code_key(project: str, sha256: str) -> str:
    return f"projects/{project}/code/{sha256}.zip"


def store_code(store: Store, project: str, directory: Path | None, module: str) -> str:
    """Store a ZIP archive of `module` and the sibling files it imports; return its SHA-256."""
    if directory is None:
        raise InputError("`model` references code, so only a project file may set it.")
    buffer = io.BytesIO()
    sources = _collect_sources(directory, module)
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = _hash_data_files(directory, sources.values())
        for name, source in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(f"{name}.py"), source)  # no timestamp: stable hash
    sha256 = hashlib.sha256(buffer.getvalue()).hexdigest()
    store.write(get_code_key(project, sha256), buffer.getvalue())
    return sha256


def _collect_sources(directory: Path, module: str) -> dict[str, bytes]:
    if module in sys.stdlib_module_names:
        raise InputError(f"{module}.py shadows a standard library module. Rename it.")
    sources: dict[str, bytes] = {}
    unvisited = {module}
    while unvisited:
        file = directory / f"{unvisited.pop()}.py"
        sources[file.stem] = _read_source(file)
        imported = set(_parse_imports(sources[file.stem], file)) - sys.stdlib_module_names
        for package in (directory / name.partition(".")[0] for name in imported):
            if any(package.glob("*.py")):
                raise InputError(
                    f"{file} imports from the package {package.name}, but only .py files in the "
                    "project file's directory are shipped to the job. Move its files there."
                )
        unvisited |= {
            name for name in imported - set(sources) if (directory / f"{name}.py").is_file()
        }
    return sources


def _hash_data_files(directory: Path, sources: Iterable[bytes]) -> bytes:
    """Hash the files that string literals name, so that a changed one retrains the model."""
    literals = {
        node.value
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    paths = (base / text for text in sorted(literals) for base in (directory, Path.cwd()))
    # Unlike pathlib's methods, these return False for any invalid or forbidden path.
    files = [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]  # noqa: PTH113
    hashes = "".join(dict.fromkeys(map(compute_file_sha256, files)))
    return hashlib.sha256(hashes.encode()).digest() if hashes else b""


def _read_source(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_SOURCE_BYTES:
            raise InputError(
                f"{file} is larger than {MAX_SOURCE_BYTES // 10**6} MB, the limit for code."
            )
        return file.read_bytes()
    except OSError as error:
        raise InputError(
            f"{file}: {error.strerror}. The `model` module must be in the project file's directory."
        ) from None


def _parse_imports(source: bytes, file: Path) -> Iterator[str]:
    """Yield imported names without executing: Airflow workers hold secrets and lack Keras."""
    try:
        tree = ast.parse(source, file.name)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file}: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
