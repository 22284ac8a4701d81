"""Planning of evaluation and monitoring runs."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, select

from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.config.reading import PREDICTION_KEYS, ReadingSettings
from trainshed.config.schedule import Monitoring
from trainshed.config.validation import validate_config
from trainshed.database.context import StorageContext
from trainshed.database.tables import runs
from trainshed.datasets.io.locations import check_location_allowed
from trainshed.pipeline.evaluations.requests import (
    EvaluationRequest,
    MonitoringRequest,
    SourceRequest,
)
from trainshed.pipeline.evaluations.scored_model import ScoredModel
from trainshed.pipeline.planning import open_run
from trainshed.project.definition import Project
from trainshed.registry import journal
from trainshed.registry.champions import fetch_model_file
from trainshed.registry.versions import ModelVersion, get_version
from trainshed.results.run_request import TrainingRequest

LAYOUT_KEYS = {*ReadingSettings.model_fields, "class_level"} - set(PREDICTION_KEYS)
"""Keys that apply to the training data only, and not to another source."""


def plan_evaluation(
    context: StorageContext,
    project: str,
    source: str | Sequence[str],
    *,
    version: int | None = None,
    against: int | None = None,
    slice_columns: Sequence[str] = (),
    label: str | None = None,
    target: str | None = None,
    query: str | None = None,
    origin: str,
    allowed_locations: Sequence[str] | None = None,
) -> str:
    """Open a run that scores `version`, by default the champion, and return its id."""
    scored_version = get_version(context, project, version)
    model = ScoredModel.from_version(context.store, scored_version)
    fetch_model_file(context, scored_version)
    if against is not None:
        other_version = get_version(context, project, against)
        if against == scored_version.number:
            raise InputError(f"Version {against} cannot be compared with itself.")
        if other_version.card.problem_type != model.card.problem_type:
            raise InputError(f"Versions {against} and {model.version} differ in `problem_type`.")
        fetch_model_file(context, other_version)
    request = EvaluationRequest(
        settings=build_source_settings(
            _get_version_settings(context, scored_version),
            source,
            label,
            query,
            model.get_target_index(target),
        ),
        allowed=None if allowed_locations is None else list(allowed_locations),
        target=target,
        against=against,
        slice_columns=list(slice_columns),
    )
    return _open_version_run(context, scored_version, "evaluate", request, origin)


def plan_monitoring(
    context: StorageContext,
    project: str,
    labels: str | Sequence[str] | None = None,
    *,
    label: str | None = None,
    query: str | None = None,
    definition: Project | None = None,
    origin: str,
    allowed_locations: Sequence[str] | None = None,
) -> str:
    """Open a run that joins `labels` to earlier predictions, and return its id.

    `definition` supplies the defaults. Without it, those of the last training run apply.
    """
    champion = get_version(context, project)
    definition = definition or find_definition(context, runs.c.project == project)
    monitoring = (definition and definition.monitor) or Monitoring()
    settings = definition or _get_version_settings(context, champion)
    if not labels:
        labels, label = monitoring.labels or settings.data, label or monitoring.label
        query = query or monitoring.query
    request = MonitoringRequest(
        settings=build_source_settings(settings, labels, label, query),
        allowed=None if allowed_locations is None else list(allowed_locations),
        tolerance=monitoring.tolerance,
    )
    return _open_version_run(context, champion, "monitor", request, origin)


def build_source_settings(
    settings: DataSettings,
    source: str | Sequence[str],
    label: str | None = None,
    query: str | None = None,
    target_index: int = 0,
) -> DataSettings:
    """Return `settings` for reading one target from `source`; `label` replaces its column."""
    values = settings.model_dump(include=set(DataSettings.model_fields))
    values["data"] = source[0] if len(source) == 1 else source
    if settings.targets:
        target = values["targets"][target_index]
        values["targets"] = [target | {"column": label} if label else target]
    elif label:
        values["label"] = label
    resolved = validate_config(DataSettings, values).resolve_locations(Path.cwd())
    if resolved.locations != settings.locations:
        defaults = DataSettings(data=resolved.data).model_dump(include=LAYOUT_KEYS)
        resolved = resolved.model_copy(update=defaults)
    return resolved.model_copy(update={"query": query or resolved.query})


def find_definition(context: StorageContext, run_filter: ColumnElement[bool]) -> Project | None:
    """Return the project as the newest matching training or import run froze it."""
    query = select(runs).where(run_filter, runs.c.kind.in_(("train", "import")))
    run = context.database.fetch_first(query.order_by(runs.c.started_at.desc()).limit(1))
    return TrainingRequest.model_validate(run.request).project if run else None


def _get_version_settings(context: StorageContext, version: ModelVersion) -> DataSettings:
    """Return the settings with which the version's own data was read."""
    if definition := find_definition(context, runs.c.id == version.lineage.run):
        return definition
    # The version was recovered from the store, which does not have the project's settings.
    card = version.card
    targets = [{"column": target.name} for target in card.targets] if card.further_targets else []
    return DataSettings(
        data=version.lineage.source, problem_type=card.problem_type, targets=targets
    )


def _open_version_run(
    context: StorageContext, version: ModelVersion, kind: str, request: SourceRequest, origin: str
) -> str:
    for location in request.settings.locations:
        check_location_allowed(location, request.allowed)
    with journal.lock_project(context, version.project) as connection:
        return open_run(connection, version.project, kind, request, origin, version.number)
