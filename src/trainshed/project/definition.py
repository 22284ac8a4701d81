"""The top-level model of a project file."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PositiveFloat,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from trainshed.common.environment import resolve_location
from trainshed.config import sweeps
from trainshed.config.base import Effort, Name, Seed
from trainshed.config.data import DataSettings
from trainshed.config.policy import PolicySettings
from trainshed.config.resources import Resources
from trainshed.config.schedule import AutomationSettings
from trainshed.config.sweeps import MAX_CANDIDATES
from trainshed.config.validation import validate_config
from trainshed.evaluation.settings import GateSettings
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.problem_type import ProblemTypeName
from trainshed.recipes.candidate import Candidate
from trainshed.recipes.recipe import RECIPES


class Project(PolicySettings, AutomationSettings, GateSettings, DataSettings):
    name: Name
    """Used in the DAG id, the database and the store's key prefix."""
    problem_type: ProblemTypeName = "classification"
    """The kind of value that the model predicts. Unless it is set, labels that look like numbers or
    like sets of labels stop the run.
    """
    coverage: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The probability that a regression's interval holds the true value. Defaults to 0.9."""
    effort: Effort = "standard"
    """Controls model size and training duration."""
    seed: Seed = 0
    """Random seed for training. Splits do not depend on it."""
    candidates: tuple[Candidate, ...] = Field(
        default=tuple(Candidate(recipe=recipe.name) for recipe in RECIPES if recipe.is_default),
        min_length=1,
    )
    """Models to train. Defaults to one per recipe that supports the data."""
    time_budget: PositiveFloat | None = None
    """Seconds that a run's jobs may take in all. Schedules are shortened to fit."""
    resources: Resources = Resources()
    """Cluster resources requested by each training pod."""
    _directory: Path | None = PrivateAttr(None)

    @property
    def directory(self) -> Path | None:
        """Directory of the project file. No key sets it, so only a file can reference code."""
        return self._directory

    def resolve_paths(self, directory: Path) -> Self:
        """Return a copy with relative paths resolved against `directory`."""
        project = self.resolve_locations(directory)
        if self.predict:
            paths = self.predict.model_dump(include={"input", "output"}, exclude_none=True)
            resolved = {key: resolve_location(path, directory) for key, path in paths.items()}
            project = project.model_copy(
                update={"predict": self.predict.model_copy(update=resolved)}
            )
        for name, key in (("audit", "data"), ("monitor", "labels")):
            if (section := getattr(self, name)) and (data := getattr(section, key)):
                data = DataSettings(data=data).resolve_locations(directory).data
                project = project.model_copy(update={name: section.model_copy(update={key: data})})
        project._directory = directory.absolute()
        return project

    @field_validator("candidates", mode="wrap")
    @classmethod
    def _expand_sweeps(cls, entries: Any, validate: Callable[[Any], Any]) -> Any:
        if not isinstance(entries, list | tuple):
            return validate(entries)
        if (count := sum(map(sweeps.count_combinations, entries))) > MAX_CANDIDATES:
            raise ValueError(
                f"sweeps expand to {count:,} candidates; the limit is {MAX_CANDIDATES}"
            )
        grids = [sweeps.expand_sweep(entry) for entry in entries]
        try:
            return validate([item for grid in grids for item in grid])
        except ValidationError:
            # Validate one entry per grid, so that the error's index matches the file.
            return validate([min(grid, key=_is_valid_candidate) for grid in grids])

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        [(name, count)] = Counter(self.get_candidate_names()).most_common(1)
        if count > 1:
            raise ValueError(f"{count} candidates are called {name!r}; give each its own `name`")
        return self

    @model_validator(mode="after")
    def _validate_problem_type(self) -> Self:
        for name in filter(None, [self.metric, *self.floors]):
            if (owner := METRICS[name].problem_type) != self.problem_type:
                names = [item.name for item in METRICS if item.problem_type == self.problem_type]
                raise ValueError(
                    f"the metric {name} is for `problem_type: {owner}`; "
                    f"{self.problem_type} has {', '.join(names)}"
                )
        if self.metric and not METRICS[self.metric].can_select_models:
            raise ValueError(f"{self.metric} cannot rank models; use it in `floors` instead")
        if self.coverage and self.problem_type != "regression":
            raise ValueError("`coverage` applies only to `problem_type: regression`")
        return self

    def get_candidate_names(self) -> list[str]:
        return [
            item.name or sweeps.get_default_candidate_name(vars(item)) for item in self.candidates
        ]

    def get_resources(self, candidate: Candidate) -> Resources:
        defaults = self.resources
        if not RECIPES[candidate.recipe].uses_gpu:
            defaults = defaults.exclude_gpu_keys()
        return (
            candidate.resources.merge_with_defaults(defaults) if candidate.resources else defaults
        )

    def resolve_candidates(self) -> list[Candidate]:
        """Return the candidates with names assigned and `effort` and `seed` inherited."""
        return [
            candidate.model_copy(
                update={
                    "name": name,
                    "effort": candidate.effort or self.effort,
                    "seed": self.seed if candidate.seed is None else candidate.seed,
                }
            )
            for name, candidate in zip(self.get_candidate_names(), self.candidates, strict=True)
        ]


def _is_valid_candidate(entry: Any) -> bool:
    try:
        Candidate.model_validate(entry)
    except ValidationError:
        return False
    return True


def create_one_off_project(
    name: str, data: str, label: str | None = None, **keys: object
) -> Project:
    """Create a project with default settings and no project file. None leaves a key unset."""
    keys = {key: value for key, value in keys.items() if value is not None}
    return validate_config(
        Project, {"name": name, "data": data and resolve_location(data), "label": label, **keys}
    )
