"""Implementations of an interface, looked up by name."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

from trainshed.common.errors import InputError


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Registry[T: Named]:
    """The module-level instances of `interface` in the modules directly below `package`.

    Adding a module to the package registers its instances. The modules are imported on first
    use, so they import slow libraries only inside functions.

    Args:
        kind: The noun for an entry in error messages, such as "recipe".
        interface: The entries' base class. Entries are ordered by `order`, if they have one.
        package: The dotted name of the package to search.
        submodule: If given, search this module or package of each subpackage instead.
    """

    def __init__(self, kind: str, interface: type[Any], package: str, submodule: str = "") -> None:
        self._submodule = submodule
        self._kind, self._interface, self._package = kind, interface, package

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            raise InputError(
                f"Unknown {self._kind} {name!r}; expected one of {', '.join(self.names)}."
            )
        return self._entries[name]

    def __iter__(self) -> Iterator[T]:
        return iter(self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._entries)

    @cached_property
    def _entries(self) -> dict[str, T]:
        roots = [self._package]
        if self._submodule:
            children = _list_children(self._package)
            roots = [f"{child.name}.{self._submodule}" for child in children if child.ispkg]
        entries: dict[str, T] = {}
        for root in roots:
            for module in [child.name for child in _list_children(root)] or [root]:
                for value in vars(importlib.import_module(module)).values():
                    is_entry = isinstance(value, self._interface)
                    if is_entry and entries.setdefault(value.name, value) is not value:
                        raise ValueError(f"{module} redefines {self._kind} {value.name!r}.")
        return dict(sorted(entries.items(), key=lambda item: getattr(item[1], "order", 0)))


def _list_children(module: str) -> list[pkgutil.ModuleInfo]:
    search_path = getattr(importlib.import_module(module), "__path__", [])
    return list(pkgutil.iter_modules(search_path, f"{module}."))
