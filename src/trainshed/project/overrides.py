"""Per-run overrides from a trigger form or the command line."""

from collections import defaultdict
from typing import Any

from pydantic import PositiveInt

from trainshed.common.errors import InputError
from trainshed.config.base import ConfigSection, Effort, Seed
from trainshed.config.sweeps import get_default_candidate_name
from trainshed.config.validation import validate_config
from trainshed.project.definition import Project
from trainshed.recipes.candidate import RECIPES_BY_OPTION, RecipeName
from trainshed.recipes.recipe import RECIPES


class Overrides(ConfigSection):
    recipes: tuple[RecipeName, ...] | None = None
    effort: Effort | None = None
    backbone: str | None = None
    epochs: PositiveInt | None = None
    seed: Seed | None = None
    force: bool = False
    """Retrain even if nothing has changed."""

    def apply_to(self, project: Project) -> Project:
        values = project.model_dump(mode="json", exclude_unset=True)
        candidates = [
            entry.model_dump(exclude_unset=True) | {"recipe": entry.recipe}
            for entry in project.candidates
        ]
        if self.recipes:
            candidates = [
                candidate
                for recipe in dict.fromkeys(self.recipes)
                for candidate in [c for c in candidates if c["recipe"] == recipe]
                or [{"recipe": recipe}]
            ]
        if self.backbone and not any(RECIPES[c["recipe"]].is_pretrained for c in candidates):
            raise InputError(
                f"A backbone applies only to {', '.join(RECIPES_BY_OPTION['backbone'])}."
            )
        return validate_config(
            Project, values | {"candidates": self._override_candidates(candidates)}
        )

    def _override_candidates(self, candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Apply the overrides, merging candidates that differed only in an overridden key.

        A merged candidate takes the default name, since its own may describe the replaced value.
        """
        groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for entry in candidates:
            groups[_get_settings_key(self._override_candidate(entry))].append(entry)
        overridden: list[dict[str, Any]] = []
        names = {entry.get("name") or get_default_candidate_name(entry) for entry in candidates}
        for group in groups.values():
            if len(set(map(_get_settings_key, group))) > 1:
                name = get_default_candidate_name(group[0])
                group = [group[0] if name in names else group[0] | {"name": name}]
                names.add(name)
            overridden += map(self._override_candidate, group)
        return overridden

    def _override_candidate(self, candidate: dict[str, Any]) -> dict[str, Any]:
        keys = {"effort", "epochs", "seed"}
        if RECIPES[candidate["recipe"]].is_pretrained:
            keys.add("backbone")
        return candidate | self.model_dump(include=keys, exclude_none=True)


def _get_settings_key(candidate: dict[str, Any]) -> str:
    return repr(sorted((candidate | {"name": None}).items()))
