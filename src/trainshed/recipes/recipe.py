"""The declaration of a recipe, and the registry of recipes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from trainshed.common.registry import Registry

if TYPE_CHECKING:
    from trainshed.recipes.candidate import Candidate


class TrainingTask(NamedTuple):
    """What a recipe's defaults may depend on."""

    candidate: "Candidate"
    input_shape: tuple[int, ...]
    example_count: int
    """Of the training split."""
    output_count: int
    effort_index: int
    """0 for quick, 1 for standard and 2 for best."""
    gpu_count: int
    min_validation_count: int
    """The validation examples of the smallest class or stratum."""
    detail_size: tuple[int, int] | None = None
    """The larger size at which the snapshot also holds the images."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    modalities: tuple[str, ...]
    options: tuple[str, ...] = ()
    """The candidate keys that it takes beyond those that every recipe takes."""
    unsupported_options: tuple[str, ...] = ()
    """The keys that other recipes take without declaring them, and that it rejects."""
    get_defaults: Callable[[TrainingTask], dict[str, Any]]
    """Return fields of `Settings`, `phases` among them. The candidate overrides the last phase."""
    fit: str
    """`module:function` of (store, snapshot, settings, trainer) in `trainshed_jobs`."""
    version: int
    """Increment when equal settings would give a different model, so that none is reused."""
    is_default: bool = False
    """Whether a project without `candidates` trains it."""
    is_prunable: bool = False
    """Whether its last phase's learning curve foretells its score, so that it may be pruned."""
    uses_gpu: bool = True
    """If not, its pod requests no GPU and ignores the project's node selector and tolerations."""
    is_gpu_checked: bool = True
    """Whether `trainshed check-gpu` trains it."""
    uses_detail: bool = False
    """Whether it may read the images at the snapshot's `detail_size`."""
    order: int = 100
    """Its position in lists."""

    @property
    def is_pretrained(self) -> bool:
        return "backbone" in self.options


RECIPES: Registry[Recipe] = Registry("recipe", Recipe, "trainshed.recipes.catalog")
