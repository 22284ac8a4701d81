"""Types shared by the sections of the project file."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Scaling = Literal["unit", "centred", "none"]
Effort = Literal["quick", "standard", "best"]

# Names are used in DAG ids, store keys and pod labels, so they must be valid in all three.
NAME_PATTERN = r"^[a-z0-9]([a-z0-9_-]{0,48}[a-z0-9])?$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
UnitFraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _expand_to_square(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


SideLength = Annotated[int, Field(ge=8, le=1024)]
ImageSize = Annotated[
    tuple[SideLength, SideLength],
    BeforeValidator(
        _expand_to_square, json_schema_input_type=SideLength | tuple[SideLength, SideLength]
    ),
]


class ConfigSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def _check_keys_apply(
        self, applicable_choices: Mapping[str, Sequence[str]], selected: str
    ) -> None:
        for key, choices in applicable_choices.items():
            if getattr(self, key) is not None and selected not in choices:
                raise ValueError(
                    f"`{key}` applies to {', '.join(choices)}, not to {selected}; remove it"
                )
