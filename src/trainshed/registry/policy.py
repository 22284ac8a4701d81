"""A project's current `PredictionPolicy`. It is kept in the store, and applies to every version."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

from trainshed.common.errors import DamagedFileError, InputError
from trainshed.config.policy import PredictionPolicy
from trainshed.registry.versions import ModelVersion
from trainshed.storage import Store

if TYPE_CHECKING:
    from trainshed.problems.model_card import ModelCard
    from trainshed.problems.predictions import Predictions


def get_policy_key(project: str) -> str:
    return f"projects/{project}/policy.json"


def read_policy(store: Store, project: str) -> PredictionPolicy:
    try:
        return PredictionPolicy.model_validate_json(store.read(key := get_policy_key(project)))
    except FileNotFoundError:
        return PredictionPolicy()
    except ValidationError:
        raise InputError(
            f"{store.get_url(key)} is damaged. Run `trainshed recover {project}` to rewrite it."
        ) from None


def write_policy(store: Store, project: str, policy: PredictionPolicy) -> None:
    store.write(get_policy_key(project), policy.model_dump_json(indent=1).encode())


def read_held_out_predictions(
    store: Store, version: ModelVersion, split: str
) -> "Predictions | None":
    """Return the first target's predictions, or None if they are lost or were never stored."""
    from trainshed.problems.predictions import Predictions

    lineage, name = version.lineage, f"{split}.npz"
    if name not in lineage.sha256:
        return None
    try:
        file = store.get_verified_path(f"{lineage.folder}/{name}", lineage.sha256[name])
    except (DamagedFileError, FileNotFoundError):
        return None
    return Predictions.from_bytes(file.read_bytes())


def apply_version_policy(
    store: Store, version: ModelVersion, policy: PredictionPolicy | None = None
) -> ModelVersion:
    """Return a copy of `version` whose card follows `policy`, by default the project's."""
    from trainshed.problems.policy import apply_policy  # `status` must not import NumPy

    card = apply_policy(
        version.card,
        policy or read_policy(store, version.project),
        read_held_out_predictions(store, version, "validation"),
        version.lineage.settings.get("min_recall", {}),
    )
    return _replace_card(version, card)


def apply_project_costs(store: Store, version: ModelVersion) -> ModelVersion:
    """Like `apply_version_policy`, for a caller that needs only the decision rule."""
    if not (policy := read_policy(store, version.project)).class_costs:
        return version
    rule = apply_version_policy(store, version, policy).card.targets[0]
    return _replace_card(version, version.card.with_first_rule(rule))


def _replace_card(version: ModelVersion, card: "ModelCard") -> ModelVersion:
    lineage = version.lineage.model_copy(update={"card": card.model_dump(mode="json")})
    return version.model_copy(update={"lineage": lineage})
