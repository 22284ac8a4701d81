"""One entry of `candidates`. Unset options are derived from the data and `effort`."""

import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from trainshed.config.augmentation import Augmentation
from trainshed.config.base import ConfigSection, Effort, ImageSize, Name, Scaling, Seed
from trainshed.config.fitting import LossChoice, OptimizerChoice, ScheduleChoice
from trainshed.config.resources import Resources
from trainshed.config.sweeps import allow_lists
from trainshed.recipes.backbones import DEFAULT_BACKBONE, get_backbone
from trainshed.recipes.recipe import RECIPES

if TYPE_CHECKING:
    RecipeName = str
else:  # a Literal gives the validation message and the JSON Schema their choices
    RecipeName = Literal[RECIPES.names]

RECIPES_BY_OPTION = {
    option: [other.name for other in RECIPES if option in other.options]
    for recipe in RECIPES
    for option in recipe.options
}


class Candidate(ConfigSection):
    model_config = ConfigDict(json_schema_extra=allow_lists)

    recipe: RecipeName = "own"
    """How the model is built and trained. Omit it when `model` is set."""
    model: str | None = None
    """`module:function` that returns a custom Keras model, in the project file's directory."""
    name: Name | None = None
    """Name in the leaderboard. Defaults to the recipe or function name."""
    effort: Effort | None = None
    """Overrides the project's `effort`."""
    seed: Seed | None = None
    """Overrides the project's `seed`."""
    resources: Resources | None = None
    """Overrides the given keys of the project's `resources`."""
    image_size: ImageSize | None = None
    """Input image size of this model."""
    backbone: str | None = None
    """Pretrained backbone for `features` and `finetune`."""
    unfreeze: PositiveInt | None = None
    """Number of top backbone blocks that `finetune` trains."""
    augment: Augmentation | None = None
    """Data augmentation, replacing the recipe's default."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Number of epochs; for `finetune`, those after the head is trained."""
    batch_size: PositiveInt | None = None
    """Examples per training step."""
    optimizer: OptimizerChoice | None = None
    """Optimizer name or settings."""
    learning_rate: PositiveFloat | None = None
    """Peak learning rate of the schedule."""
    rate_schedule: ScheduleChoice | None = None
    """Learning rate schedule. Defaults to warmup followed by decay to zero."""
    loss: LossChoice | None = None
    """Training loss."""
    scaling: Scaling | None = None
    """Pixel range of a custom model's input: `unit` 0 to 1, `centred` -1 to 1, `none` 0 to 255."""
    early_stopping: PositiveInt | None = None
    """Stop after this many epochs without an improvement in validation score."""
    time_limit: PositiveFloat | None = None
    """Training time limit in seconds. The schedule is shortened to fit."""
    prune: bool | None = None
    """Whether to stop it early if it cannot win. On in sweeps and for the default candidates."""

    @field_validator("backbone")
    @classmethod
    def _validate_backbone(cls, name: str | None) -> str | None:
        if name is not None:
            get_backbone(name)
        return name

    @field_validator("model")
    @classmethod
    def _validate_model_reference(cls, model: str | None) -> str | None:
        if model is not None and not re.fullmatch(r"[^\W\d]\w*:[^\W\d]\w*", model):
            raise ValueError(
                "expected module:function, as in my_models:lenet5 for the file my_models.py; "
                f"got {model!r}"
            )
        return model

    @property
    def module(self) -> str | None:
        return self.model and self.model.partition(":")[0]

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.recipe == "own" and not self.model:
            raise ValueError("set `recipe`, or set a custom `model` in the project file")
        self._check_keys_apply(RECIPES_BY_OPTION, self.recipe)
        for key in RECIPES[self.recipe].unsupported_options:
            if getattr(self, key) is not None:
                raise ValueError(f"`{key}` does not apply to {self.recipe}; remove it")
        backbone = self.backbone or DEFAULT_BACKBONE
        spec = get_backbone(backbone)
        if self.unfreeze and self.unfreeze > spec.blocks:
            raise ValueError(f"`unfreeze` is {self.unfreeze}; {backbone} has {spec.blocks} blocks")
        return self
