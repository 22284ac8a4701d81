"""Import of an existing model: everything that needs no Keras."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from sqlalchemy import delete, insert, update

from trainshed.common.environment import resolve_location
from trainshed.common.errors import InputError
from trainshed.common.finding_kinds.evaluation import TRAINING_DATA_UNKNOWN
from trainshed.config.importing import NO_TRAINING_DATA, ImportSettings
from trainshed.database.context import StorageContext
from trainshed.database.tables import candidates, runs
from trainshed.datasets.io import files
from trainshed.datasets.io.locations import check_location_allowed
from trainshed.datasets.schema import InputSchema, InputShape
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.evaluation.decision import decide_promotion
from trainshed.evaluation.reasons import format_estimate
from trainshed.evaluation.settings import GateSettings
from trainshed.modalities.labelled_sources import open_labelled_examples
from trainshed.modalities.snapshotting import open_snapshot, take_snapshot
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.evaluations.planning import build_source_settings, find_definition
from trainshed.pipeline.evaluations.scored_model import ScoredModel, compute_all_input_keys
from trainshed.pipeline.evaluations.seen_examples import SEEN_FILE, SeenExamples
from trainshed.pipeline.model_records import get_trained_models, load_predictions
from trainshed.pipeline.planning import claim_project_name, open_run
from trainshed.pipeline.steps.judge import build_lineage
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.model_card import ModelCard
from trainshed.problems.problem_type import PROBLEM_TYPES
from trainshed.project.definition import Project
from trainshed.recipes.settings import Settings
from trainshed.registry import journal
from trainshed.registry.champions import publish_champion
from trainshed.results.run_request import TrainingRequest, get_run_row

ORIGINAL_FILE = "original.keras"
CANDIDATE_NAME = "imported"
MIN_DISTINCT_FRACTION = 0.9
"""Below it, inputs are equal by chance, so their keys do not identify the training data."""


class ImportRequest(TrainingRequest):
    settings: ImportSettings
    snapshot: str | None = None


def plan_import(
    context: StorageContext,
    project: Project | str,
    settings: ImportSettings,
    *,
    origin: str,
    is_one_off: bool = False,
    allowed_locations: Sequence[str] | None = None,
) -> str:
    """Open an import run and return its id. For a name, the project's last definition is used.

    `allowed_locations` restricts `settings`, and the data of a one-off project.
    """
    is_known = isinstance(project, str)
    if isinstance(project, str):
        if not (definition := find_definition(context, runs.c.project == project)):
            raise InputError(
                f"There is no project {project!r} yet. Give its labelled data with --data, or its "
                "project file instead of the name."
            )
        project = definition
    if len(project.all_targets) > 1:
        raise InputError(f"Only a model with one target can be imported; {project.name} has more.")
    if not settings.model.lower().endswith(".keras"):
        raise InputError(
            f"{settings.model} is not a .keras file. Load the model in Keras 3 and save it as one."
        )
    locations = {"model": resolve_location(settings.model)}
    if settings.trained_on and settings.trained_on != NO_TRAINING_DATA:
        locations["trained_on"] = resolve_location(settings.trained_on)
    for location in (*locations.values(), *(project.locations if is_one_off else ())):
        check_location_allowed(location, allowed_locations)
    request = ImportRequest(
        project=project,
        settings=settings.model_copy(update=locations),
        force=False,
        allowed=allowed_locations and [*allowed_locations, *project.locations],
    )
    with journal.lock_project(context, project.name) as connection:
        if not is_known:
            claim_project_name(context, connection, project.name, is_one_off)
        return open_run(connection, project.name, "import", request, origin)


def download_original_model(request: ImportRequest, destination: Path) -> None:
    directory, file = files.resolve_location(request.settings.model, request.allowed)
    if file is None:
        raise InputError(f"{request.settings.model} is a directory, not a .keras file.")
    shutil.copyfile(directory.get_local_path(file.key), destination)


def take_import_snapshot(
    attempt: Attempt, request: ImportRequest, shapes: Collection[InputShape] = ()
) -> Snapshot:
    return take_snapshot(
        attempt.context.store,
        attempt.project,
        request.project,
        shapes=shapes,
        allowed_locations=request.allowed,
    )


def write_seen_examples(
    attempt: Attempt, request: ImportRequest, snapshot: Snapshot, model_file: Path
) -> Path:
    """Write the examples that the model may have trained on beside `model_file`."""
    trained_on, card = request.settings.trained_on, ModelCard.from_archive(model_file)
    mask = np.full(len(snapshot.example_index.splits), trained_on != NO_TRAINING_DATA)
    keys = np.empty(0, np.uint64)
    if trained_on is None:
        message = (
            f"The model may have trained on all {len(mask):,} examples of {snapshot.source}. "
            "Its test score may be too high, and it is compared only on examples added later."
        )
        attempt.record_findings([TRAINING_DATA_UNKNOWN.create_finding(message)])
    elif trained_on != NO_TRAINING_DATA:
        settings = build_source_settings(request.project, trained_on)
        store = attempt.context.store
        with open_labelled_examples(store, settings, [card], request.allowed) as examples:
            keys = compute_all_input_keys(card, examples.read_inputs(card).values)
            if match := examples.match_examples(card, snapshot):
                mask = np.isin(match.older, match.newer)
            if not match or len(np.unique(keys)) < MIN_DISTINCT_FRACTION * len(keys):
                keys = keys[:0]
    np.savez(file := model_file.with_name(SEEN_FILE), **SeenExamples(mask, keys)._asdict())
    return file


def record_candidate(
    attempt: Attempt,
    request: ImportRequest,
    snapshot: Snapshot,
    schema: InputSchema,
    scaling: str | None,
) -> Settings:
    """Record the run's only candidate, and return its settings."""
    project = request.project
    train_counts = [counts["train"] for counts in snapshot.summary.class_counts.values()]
    settings = Settings(
        recipe="own",
        model=request.settings.model,
        scaling=scaling,
        input_shape=schema.input_shape,
        metric=project.metric
        or PROBLEM_TYPES[project.problem_type].select_default_metric(train_counts),
        seed=0,
        min_recall={},
        gpus=0,
        phases=(),
    )
    stored_request = request.model_copy(update={"snapshot": snapshot.id})
    with attempt.open_transaction() as connection:
        connection.execute(delete(candidates).where(candidates.c.run == attempt.run_id))
        connection.execute(
            insert(candidates).values(
                run=attempt.run_id,
                name=CANDIDATE_NAME,
                position=0,
                recipe=settings.recipe,
                settings=settings.model_dump(mode="json"),
            )
        )
        connection.execute(
            update(runs)
            .where(runs.c.id == attempt.run_id)
            .values(
                metric=settings.metric,
                request=stored_request.model_dump(mode="json", exclude_unset=True),
            )
        )
    return settings


def run_register_step(attempt: Attempt) -> None:
    """Make the imported model the champion, unless it is no better than the baseline."""
    context, run = attempt.context, get_run_row(attempt.context, attempt.run_id)
    request = ImportRequest.model_validate(run.request)
    model = get_trained_models(context, attempt.run_id)[CANDIDATE_NAME]
    snapshot = open_snapshot(context.store, attempt.project, str(request.snapshot))
    predictions = load_predictions(context.store, model.id, model.sha256, "test")
    verdict = decide_promotion(
        predictions,
        None,
        groups=snapshot.get_examples("test").groups,
        newer=np.ones(len(predictions), bool),
        metric=run.metric,
        settings=GateSettings(),
    )
    assert verdict.evidence
    score = f"{METRICS[run.metric].display_name} on {len(predictions):,} test examples is "
    score += format_estimate(verdict.evidence.challenger, run.metric)
    if verdict.decision != "promoted":
        raise InputError(
            f"The model was not imported, because it does not beat the baseline: its {score}. "
            "Check the order of `classes` and `columns`, and `scaling`."
        )
    reason = f"Imported from {request.settings.model}. Its {score}."
    unseen = ScoredModel.from_model_row(
        context.store, run, model, snapshot.id
    ).estimate_test_score()
    if not unseen:
        reason += " It may have trained on all of them."
    elif unseen.examples < len(predictions):
        reason += (
            f" On the {unseen.examples:,} of them that it has not seen, it is "
            f"{format_estimate(unseen, run.metric)}."
        )
    with journal.lock_project(context, attempt.project) as connection:
        attempt.check_current(connection)
        if not run.decision:  # an earlier attempt may have crashed before it published
            lineage = build_lineage(model, snapshot, predictions)
            number = journal.append_event(
                connection, attempt.project, "promoted", lineage, f"run {attempt.run_id}", reason
            )
            outcome = {"winner": CANDIDATE_NAME, "decision": "promoted", "reason": reason}
            connection.execute(
                update(runs).where(runs.c.id == attempt.run_id).values(version=number, **outcome)
            )
    publish_champion(context, attempt.project)
    with attempt.open_transaction() as connection:
        attempt.mark_done(connection)
