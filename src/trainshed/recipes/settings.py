"""A candidate with every default resolved. Runs record it, and model reuse is keyed by it."""

from pydantic import BaseModel, Field

from trainshed.config.augmentation import Augmentation
from trainshed.config.base import Scaling
from trainshed.recipes.booster import Booster
from trainshed.recipes.phase import Phase

Size = tuple[int, int]


class Settings(BaseModel, frozen=True):
    recipe: str
    seed: int
    metric: str
    """It also determines the problem type; see `get_problem_type`."""
    min_recall: dict[str, float]
    coverage: float | None = Field(default=None, exclude_if=lambda value: value is None)
    gpus: int
    time_budget: float | None = None
    """The project's, of which the candidate gets a share when it starts."""
    input_shape: tuple[int, ...]
    """The input shape of the saved model."""
    working_size: Size = (0, 0)
    """The height and width to which the model resizes images."""
    phases: tuple[Phase, ...]
    augment: Augmentation | None = None
    stages: tuple[tuple[int, int], ...] = ()
    """The width and the number of convolutions of each stage of a network from scratch."""
    stem_width: int = 0
    """The width of a convolution at full resolution before `stages`; 0 for none."""
    boosters: tuple[Booster, ...] = ()
    epoch_factors: tuple[float, ...] = ()
    """The ensemble has a set of networks for each multiple of its last phase's length."""
    fold_count: int = 0
    """The number of cross-validation folds of the training split; 0 for none."""
    backbone: str | None = None
    unfreeze: int = 0
    full_finetune: bool = False
    """Whether the backbone's stem is trained as well as all of its blocks."""
    patch_block: int = 0
    """The number of the backbone's blocks below the head of `patches`."""
    detail_shape: tuple[int, ...] = ()
    detail_size: Size = (0, 0)
    """They replace `input_shape` and `working_size` if validation shows that detail matters."""
    loss_weights: tuple[float, ...] = (1,)
    model: str | None = None
    code: str | None = None
    """The hash of the files that `model` is in."""
    scaling: Scaling | None = None
