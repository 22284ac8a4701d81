"""A candidate's `augment` key. Each transform is sampled per image and per epoch."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from trainshed.config.base import ConfigSection, UnitFraction
from trainshed.config.sweeps import allow_lists

FractionUpToHalf = Annotated[float, Field(ge=0, le=0.5)]


class Augmentation(ConfigSection):
    model_config = ConfigDict(json_schema_extra=allow_lists)

    flip: bool | Literal["auto"] = False
    """Random horizontal flip; `auto` skips classes that are not flip-invariant."""
    flip_vertical: bool = False
    """Random vertical flip."""
    shift: FractionUpToHalf = 0
    """Maximum translation, as a fraction of each side."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 0
    """Maximum rotation in either direction, in degrees."""
    shear: FractionUpToHalf = 0
    """Maximum shear factor."""
    zoom: FractionUpToHalf = 0
    """Maximum zoom in or out, as a fraction."""
    brightness: UnitFraction = 0
    """Maximum brightness change, as a fraction."""
    contrast: UnitFraction = 0
    """Maximum contrast change, as a fraction."""
    saturation: UnitFraction = 0
    """Maximum saturation change, as a fraction."""
    hue: FractionUpToHalf = 0
    """Maximum hue shift, as a fraction of 360 degrees."""
    cutout: FractionUpToHalf = 0
    """Size of a grey rectangle at a random position, as a fraction of each side."""
