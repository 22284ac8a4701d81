"""A registered model for use in Python: `load("pets").predict(paths)`."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

from trainshed.common.errors import InputError
from trainshed.common.extras import require_extras
from trainshed.config.base import NAME_PATTERN
from trainshed.database.context import StorageContext
from trainshed.inference.labelling import (
    PredictionBatch,
    TargetPredictions,
)
from trainshed.inference.review import Reviewer
from trainshed.modalities.registry import MODALITIES
from trainshed.problems.model_card import POLICY_FIELDS, ModelCard
from trainshed.registry.champions import fetch_model_file
from trainshed.registry.journal import check_consistency
from trainshed.registry.policy import apply_version_policy
from trainshed.registry.versions import MODEL_FILE, get_version
from trainshed.storage.base import compute_file_sha256
from trainshed_jobs.runtime.loading import load_model

MANIFEST_FILE = "model.json"


@dataclass(frozen=True)
class Answer:
    """The prediction for one input. If the input is unreadable, only `error` is set."""

    input: str
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    further_targets: dict[str, "Answer"] = field(default_factory=dict)
    """By name, for a model with several targets. The fields above are the first target's."""
    value: float | None = None
    """A regression's prediction, within the interval from `lower` to `upper`."""
    lower: float | None = None
    upper: float | None = None
    review: str = ""
    """Why a person should check the prediction, as in a prediction file."""
    id: str | None = None


@dataclass(frozen=True)
class Classifier:
    version: int | None
    """None for a model file outside an export."""
    _reviewer: Reviewer = field(repr=False)

    @property
    def card(self) -> ModelCard:
        return self._reviewer.card

    @classmethod
    def load(cls, model: str | os.PathLike[str], version: int | None) -> Self:
        """`model` is a project's name, or a path. A directory counts if no project has its name."""
        require_extras("train")
        if isinstance(model, str) and re.fullmatch(NAME_PATTERN, model):
            try:
                return cls.from_registry(model, version)
            except InputError:
                if not Path(model, MANIFEST_FILE).is_file():
                    raise
        if version is not None:
            raise InputError(f"`version` applies to a project's name, not to the path {model}.")
        return cls.from_path(Path(model).expanduser().absolute())

    @classmethod
    def from_path(cls, path: Path) -> Self:
        file, number = path / MODEL_FILE if path.is_dir() else path, None
        try:
            card = ModelCard.from_archive(file)
        except (OSError, KeyError, BadZipFile):
            raise InputError(
                f"{path} is neither an export with {MODEL_FILE} nor a model saved by Trainshed. "
                "`trainshed import` registers other Keras models."
            ) from None
        if (manifest_file := path / MANIFEST_FILE).is_file():
            manifest = json.loads(manifest_file.read_bytes())
            if compute_file_sha256(file) != manifest["files"][MODEL_FILE]["sha256"]:
                raise InputError(f"{file} does not have the SHA-256 that {MANIFEST_FILE} lists.")
            number, rule_keys = manifest["version"], manifest.keys() & POLICY_FIELDS
            card = ModelCard.model_validate(dict(card) | {key: manifest[key] for key in rule_keys})
        load_model.cache_clear()  # unlike a store's, this file may have been replaced
        return cls(number, Reviewer(card, file, load_model))

    @classmethod
    def from_registry(cls, project: str, version: int | None) -> Self:
        context = StorageContext.open()
        check_consistency(context, project)
        model_version = apply_version_policy(context.store, get_version(context, project, version))
        file = fetch_model_file(context, model_version)
        return cls(model_version.number, Reviewer(model_version.card, file, load_model))

    def predict(self, inputs: Any) -> list[Answer]:
        """Return an answer for each image or row, in order.

        `inputs` is a location, an image, a row or a collection of them; see docs/python.md.
        """
        names = [target.name for target in self.card.further_targets]
        answers = []
        for input_batch in MODALITIES[self.card.modality].read_objects(self.card, inputs):
            batch = self._reviewer.predict_batch(input_batch)
            primary, *others = (_create_answers(batch, target) for target in batch.targets)
            answers += [
                replace(answer, further_targets=dict(zip(names, further, strict=True)))
                for answer, *further in zip(primary, *others, strict=True)
            ]
        return answers


def _create_answers(batch: PredictionBatch, target: TargetPredictions) -> Iterator[Answer]:
    fields = {name: values.tolist() for name, values in target.fields.items()}
    for row, (name, error) in enumerate(zip(batch.inputs, batch.errors, strict=True)):
        answer = Answer(name, error=error, id=batch.ids[row] if batch.ids else None)
        if error is None:
            answer = replace(
                answer,
                probabilities=dict(
                    zip(target.classes, target.probabilities[row].tolist(), strict=False)
                ),
                review=batch.review[row],
                **{key: values[row] for key, values in fields.items()},
            )
        yield answer
