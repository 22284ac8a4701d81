"""Formats pydantic validation errors as lines with the key, the value and the expectation."""

import difflib
import reprlib
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from trainshed.common.errors import InputError
from trainshed.config.base import NAME_PATTERN

NAME_RULE = (
    "expected up to 50 lower-case letters, digits, - and _, with a letter or digit at each end"
)
MESSAGES_BY_ERROR_TYPE = {
    "model_type": "expected a mapping",
    "dict_type": "expected a mapping",
    "tuple_type": "expected a list",
    "int_parsing": "expected an integer",
    "float_parsing": "expected a number",
    "bool_parsing": "expected true or false",
    "string_type": "expected a string",
}


def validate_config[Model: BaseModel](model: type[Model], values: Any, source: str = "") -> Model:
    """Validate `values` as `model`; raise `InputError` with one line per validation error."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        errors = error.errors()
        # pydantic also reports a list whose only entry is invalid as too short; drop that error.
        errors = [e for e in errors if e["type"] != "too_short" or not e["input"]] or errors
        lines = (
            ": ".join(
                filter(None, (source, _format_key_path(details), _format_error(details, model)))
            )
            for details in errors
        )
        raise InputError("\n".join(dict.fromkeys(lines))) from None


def _format_key_path(details: ErrorDetails) -> str:
    # pydantic includes union members, such as `tuple[int, int]`, in `loc`.
    parts = [part for part in details["loc"] if "[" not in str(part)]
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).lstrip(".")


def _format_error(details: ErrorDetails, model: type[BaseModel]) -> str:
    error_type = details["type"]
    if error_type == "missing":
        return "this key is required"
    if error_type == "extra_forbidden":
        valid_keys = _list_valid_keys(model, details["loc"][:-1])
        matches = difflib.get_close_matches(str(details["loc"][-1]).lower(), valid_keys, n=1)
        hint = (
            f"did you mean `{matches[0]}`?"
            if matches
            else f"expected one of {', '.join(valid_keys)}"
        )
        return f"unknown key; {hint}"
    if error_type == "value_error":
        return details["msg"].removeprefix("Value error, ")
    if details.get("ctx", {}).get("pattern") == NAME_PATTERN:
        expected = NAME_RULE
    else:
        expected = MESSAGES_BY_ERROR_TYPE.get(
            error_type, details["msg"].replace("Input should be", "expected")
        )
    actual = "nothing" if details["input"] is None else reprlib.repr(details["input"])
    return f"{expected}, got {actual}"


def _list_valid_keys(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for key in location:
        if isinstance(key, str) and key in model.model_fields:
            model = _find_section_type(model.model_fields[key].annotation) or model
    return sorted(model.model_fields)


def _find_section_type(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_section_type, getattr(annotation, "__args__", ()))), None)
