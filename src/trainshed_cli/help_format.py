"""Command classes whose help shows no `<bool>` or `<list[str]>` placeholders."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_python_types(super().get_params(ctx), ctx)


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_python_types(super().get_params(ctx), ctx)


def _hide_python_types(parameters: list[Any], ctx: Any) -> list[Any]:
    for parameter in parameters:
        placeholder = parameter.display_type(ctx)
        if placeholder == "<bool>":
            parameter.display_type = lambda ctx: ""
        elif placeholder == "<list[str]>":
            parameter.display_type = lambda ctx: "<str>..."
    return parameters
