"""A candidate's `optimizer`, `rate_schedule` and `loss`: a name, or a mapping with `name`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from trainshed.config.base import ConfigSection
from trainshed.config.sweeps import allow_lists

OptimizerName = Literal["muon", "adamw", "adam", "rmsprop", "sgd"]
ScheduleName = Literal["triangle", "constant", "cosine", "exponential"]
LossName = Literal["crossentropy", "focal", "squared_error"]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]


class NamedOption(ConfigSection):
    model_config = ConfigDict(json_schema_extra=allow_lists)

    name: str
    NAMES_BY_KEY: ClassVar[dict[str, tuple[str, ...]]] = {}

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        self._check_keys_apply(self.NAMES_BY_KEY, self.name)
        return self


class Optimizer(NamedOption):
    name: OptimizerName
    momentum: FractionBelowOne | None = None
    nesterov: bool | None = None
    beta_1: FractionBelowOne | None = None
    beta_2: FractionBelowOne | None = None
    rho: FractionBelowOne | None = None
    epsilon: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    global_clipnorm: PositiveFloat | None = None

    NAMES_BY_KEY = {  # noqa: RUF012 - a ClassVar in Choice
        "momentum": ("sgd", "rmsprop"),
        "nesterov": ("sgd",),
        "beta_1": ("adam", "adamw"),
        "beta_2": ("adam", "adamw"),
        "rho": ("rmsprop",),
        "epsilon": ("adam", "adamw", "rmsprop"),
    }


class RateSchedule(NamedOption):
    name: ScheduleName
    factor: Annotated[float, Field(gt=0, le=1)] | None = None
    """Multiplier applied to the learning rate at each decay."""
    after: NonNegativeInt | None = None
    """Epochs before the first decay. Defaults to `every`."""
    every: PositiveInt | None = None
    """Epochs between decays. Defaults to 1."""

    NAMES_BY_KEY = dict.fromkeys(("factor", "after", "every"), ("exponential",))

    @model_validator(mode="after")
    def _validate_factor(self) -> Self:
        if self.name == "exponential" and self.factor is None:
            raise ValueError("give its `factor`, as in {name: exponential, factor: 0.9}")
        return self


class Loss(NamedOption):
    name: LossName = "crossentropy"
    label_smoothing: FractionBelowOne | None = None
    """Fraction of each label's probability distributed uniformly over all classes."""
    balance: bool | None = None
    """Whether to upweight examples of rare classes."""


def _expand_name_shorthand(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


OptimizerChoice = Annotated[
    Optimizer,
    BeforeValidator(_expand_name_shorthand, json_schema_input_type=OptimizerName | Optimizer),
]
ScheduleChoice = Annotated[
    RateSchedule,
    BeforeValidator(_expand_name_shorthand, json_schema_input_type=ScheduleName | RateSchedule),
]
LossChoice = Annotated[
    Loss, BeforeValidator(_expand_name_shorthand, json_schema_input_type=LossName | Loss)
]
