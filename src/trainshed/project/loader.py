"""Loading of YAML project files."""

from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from trainshed.common.errors import InputError
from trainshed.config.validation import validate_config
from trainshed.project.definition import Project

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_EXPANDED_SIZE = 2 * MAX_FILE_BYTES
"""Characters and nodes after aliases are expanded."""
_DEPTH_PROBLEM = f"values are nested over {MAX_DEPTH} levels deep, or an alias contains itself"


class _StringScalarLoader(yaml.SafeLoader):
    """Keeps scalars as strings for pydantic to convert; YAML would coerce `no` and `007`."""

    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML's own class attribute
        prefix: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for prefix, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        _check_expanded_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key `{key.value}` is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _check_expanded_size(root: yaml.Node) -> None:
    """Reject deep nesting, and aliases that expand exponentially or refer to themselves."""
    size, pending = 0, [(root, 0)]
    while pending:
        node, depth = pending.pop()
        size += 1 + len(node.value)
        if size > MAX_EXPANDED_SIZE or depth > MAX_DEPTH:
            problem = (
                _DEPTH_PROBLEM
                if depth > MAX_DEPTH
                else f"its aliases expand to over {MAX_EXPANDED_SIZE // 1024} KB"
            )
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if isinstance(node, yaml.CollectionNode):
            children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            pending += ((child, depth + 1) for child in children)


def load_project(file: Path) -> Project:
    """Load a project, resolving relative paths against the file's directory."""
    return validate_config(Project, _read_yaml(file), str(file)).resolve_paths(file.parent)


def load_projects(directory: Path) -> tuple[list[Project], dict[Path, str]]:
    """Return the valid projects in `directory`, and an error message for each invalid file."""
    files_by_name: dict[str, dict[Path, Project]] = defaultdict(dict)
    errors = {}
    for file in sorted([*directory.glob("*.yaml"), *directory.glob("*.yml")]):
        if file.name.startswith("."):  # such as an editor's lock file
            continue
        try:
            project = load_project(file)
            files_by_name[project.name][file] = project
        except InputError as error:
            errors[file] = str(error)

    projects: list[Project] = []
    for name, files in files_by_name.items():
        if len(files) == 1:
            projects += files.values()
            continue
        for file in files:
            others = ", ".join(str(other) for other in files if other != file)
            errors[file] = f"{file}: name: {name!r} is also the name in {others}"
    return projects, errors


def _read_yaml(file: Path) -> Any:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{file}: exceeds the size limit of {MAX_FILE_BYTES // 1024} KB.")
        content = file.read_bytes()
        values = yaml.load(content, _StringScalarLoader)
        if isinstance(values, dict) and "notify" in values:
            # A notifier's arguments have no schema to convert them.
            values["notify"] = yaml.safe_load(content)["notify"]
        return values
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{file}: {_format_syntax_error(error, content)}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{file}: not UTF-8 text ({str(error).splitlines()[0]})") from None
    except RecursionError:
        raise InputError(f"{file}: {_DEPTH_PROBLEM}") from None
    except (ValueError, LookupError) as error:  # from tags such as `!!int`
        raise InputError(f"{file}: {error}") from None


def _format_syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> str:
    line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
    hints = {
        "put the value in quotes": "'@'" in str(error.problem),
        "indent with spaces, not tabs": "'\\t'" in str(error.problem),
        "the file has no-break spaces, which YAML reads as letters": "\xa0".encode() in content,
    }
    return "; ".join(
        [f"{line}{error.problem}", *(hint for hint, applies in hints.items() if applies)]
    )
