"""The snapshot step: freeze the data, resolve candidate settings and find reusable models."""

from contextlib import suppress
from typing import Any

from sqlalchemy import Row, insert, select, update

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.progress import log_progress
from trainshed.database.context import StorageContext
from trainshed.database.tables import candidates, escape_for_database, models, runs
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.evaluation.settings import GateSettings
from trainshed.modalities.labelled_sources import compute_labelled_digest
from trainshed.modalities.snapshotting import open_snapshot, take_snapshot
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.evaluations.planning import build_source_settings
from trainshed.pipeline.finding_records import copy_identical_run_findings, copy_model_findings
from trainshed.pipeline.model_records import compute_work_key, get_trained_models
from trainshed.pipeline.provenance import GATE_VERSION, compute_digest
from trainshed.pipeline.step_state import get_step_state
from trainshed.pipeline.steps.pruning import compute_pruning_key, plan_from_last_run, record_skipped
from trainshed.problems.problem_type import DEFAULT_COVERAGE, PROBLEM_TYPES
from trainshed.project.definition import Project
from trainshed.recipes import embeddings
from trainshed.recipes.resolution import is_suitable_default, needs_detail, resolve_settings
from trainshed.recipes.settings import Settings
from trainshed.registry.versions import MODEL_FILE, get_champion
from trainshed.results.run_request import TrainingRequest, get_training_request

# A target name and a class name share one index row, which Postgres limits to 2,704 bytes.
MAX_NAME_BYTES = 1000


def run_snapshot_step(attempt: Attempt) -> None:
    context = attempt.context
    request = get_training_request(context, attempt.run_id)
    project = request.project
    champion_version = get_champion(context, project.name)
    snapshot = take_snapshot(
        context.store,
        project.name,
        project,
        sizes={candidate.image_size for candidate in project.candidates if candidate.image_size},
        shapes=[champion_version.card.input_shape] if champion_version else [],
        needs_detail=any(map(needs_detail, project.resolve_candidates())),
        allowed_locations=request.allowed,
    )
    for line in snapshot.summary.format_lines():
        log_progress(line)
    attempt.record_findings(snapshot.summary.findings)
    _check_names(snapshot)
    problem_type = PROBLEM_TYPES[project.problem_type]
    problem_type.validate_min_recall(project.min_recall, snapshot.targets[0])
    problem_type.validate_coverage(
        project.coverage or DEFAULT_COVERAGE, snapshot.summary.counts["validation"]
    )
    problem_type.validate_class_costs(project.class_costs, snapshot.targets[0].classes)

    train_counts = [counts["train"] for counts in snapshot.summary.class_counts.values()]
    metric = project.metric or problem_type.select_default_metric(train_counts)
    settings = {
        str(candidate.name): resolve_settings(
            candidate,
            snapshot,
            metric=metric,
            min_recall=project.min_recall,
            coverage=project.coverage,
            gpus=project.get_resources(candidate).gpus,
            loss_weights=project.loss_weights,
            code=request.code.get(candidate.module or ""),
            time_budget=project.time_budget,
        )
        for candidate in project.resolve_candidates()
        if request.chosen or is_suitable_default(candidate, snapshot)
    }
    work_keys = {
        name: compute_work_key(context.store, snapshot, resolved)
        for name, resolved in settings.items()
    }
    is_champion_corrupt = champion_version and not context.store.has_checksum(
        champion_version.lineage.model_key, champion_version.lineage.sha256[MODEL_FILE]
    )
    audit_digest = _compute_audit_digest(context, request, snapshot)
    fingerprint = compute_run_fingerprint(project, snapshot, work_keys, audit_digest)
    may_reuse_run = not (request.force or is_champion_corrupt)
    identical_run = _find_identical_run(context, project, fingerprint) if may_reuse_run else None
    if identical_run:
        reused = {
            name: model.id for name, model in get_trained_models(context, identical_run.id).items()
        }
    else:
        reused = {} if request.force else _find_reusable_models(context, work_keys)
    pruning_key = compute_pruning_key(request, snapshot, settings)
    last_winner, skipped = plan_from_last_run(context, project.name, pruning_key, snapshot)
    skipped = {} if request.force else {name: skipped[name] for name in skipped.keys() - reused}
    # The likeliest winners train first, so that the others can be pruned.
    training_order = sorted(
        settings, key=lambda name: (name != last_winner, not settings[name].backbone)
    )
    to_embed = {
        resolved.backbone
        for name, resolved in settings.items()
        if name not in reused | skipped
        and resolved.backbone
        and embeddings.has_missing(context.store, snapshot, resolved)
    }

    byte_count = None if identical_run else _compute_snapshot_bytes(context, snapshot)

    with attempt.open_transaction() as connection:
        connection.execute(
            insert(candidates),
            [
                _build_candidate_row(name, resolved)
                | {"run": attempt.run_id, "position": position, "model": reused.get(name)}
                for position, (name, resolved) in enumerate(settings.items())
            ],
        )
        connection.execute(
            update(runs)
            .where(runs.c.id == attempt.run_id)
            .values(snapshot=snapshot.id, metric=metric, same_as=identical_run and identical_run.id)
        )
        record_skipped(connection, attempt.run_id, skipped)
        if identical_run:
            copy_identical_run_findings(connection, attempt.run_id, project.name, identical_run.id)
        else:
            copy_model_findings(connection, attempt.run_id, list(reused.values()))
        attempt.mark_done(
            connection,
            {
                "id": snapshot.id,
                "source": snapshot.source,
                "shape": snapshot.shape,
                "classes": snapshot.targets[0].output_names,
                "index": snapshot.index_key,
                "bytes": byte_count,  # sizes the disk request of later jobs' pods
                "to_embed": sorted(to_embed),
                "audit": audit_digest,
                "pruning_key": pruning_key,
                "training_order": training_order,
                **snapshot.summary.model_dump(
                    mode="json", include={"counts", "class_counts", "skipped"}
                ),
            },
        )


def open_run_snapshot(attempt: Attempt) -> Snapshot:
    result = get_step_state(attempt.context, attempt.run_id, "snapshot").result
    if result is None:
        raise InputError(f"Run {attempt.run_id} has no snapshot, which step {attempt.step} needs.")
    return open_snapshot(
        attempt.context.store, attempt.project, result["id"], tuple(result["shape"])
    )


def get_untrained_settings(attempt: Attempt) -> dict[str, Settings]:
    """Return the settings of each candidate that has no model yet, keyed by candidate name."""
    query = select(candidates).where(
        candidates.c.run == attempt.run_id, candidates.c.model.is_(None)
    )
    rows = attempt.context.database.fetch_rows(query.order_by(candidates.c.position))
    return {row.name: Settings.model_validate(row.settings) for row in rows}


def _compute_audit_digest(
    context: StorageContext, request: TrainingRequest, snapshot: Snapshot
) -> str | None:
    if audit := request.project.audit:
        with suppress(TrainshedError, OSError):  # the audit step reports it
            settings = build_source_settings(request.project, audit.data, audit.label, audit.query)
            return compute_labelled_digest(
                context.store, settings, snapshot.modality, request.allowed
            )
    return None


def compute_run_fingerprint(
    project: Project, snapshot: Snapshot, work_keys: dict[str, str], audit_digest: str | None
) -> str:
    """Hash the inputs of training and of the gate; equal hashes imply identical run outcomes."""
    gate_settings = project.model_dump(mode="json", include=set(GateSettings.model_fields))
    # Findings can change while the snapshot id does not, such as after files are renamed.
    blocking = [
        (item.kind, item.subject) for item in snapshot.summary.findings if item.blocks_promotion
    ]
    return compute_digest(work_keys, gate_settings, blocking, audit_digest, GATE_VERSION)


def _compute_snapshot_bytes(context: StorageContext, snapshot: Snapshot) -> int:
    dataset_store = DatasetStore(context.store, snapshot.project)
    keys = set(map(dataset_store.get_blob_key, snapshot.list_blobs()))
    entries = context.store.list(dataset_store.get_key("blobs"))
    return sum(entry.size for entry in entries if entry.key in keys)


def _check_names(snapshot: Snapshot) -> None:
    """Reject target and class names that the database cannot store, before any training."""
    for target in snapshot.targets:
        for name in (target.name, *target.classes):
            if escape_for_database(name) != name or len(name.encode()) > MAX_NAME_BYTES:
                raise InputError(
                    f"Invalid class or target name {name[:60]!r}: expected at most "
                    f"{MAX_NAME_BYTES:,} bytes of UTF-8 with no NUL. Correct it in "
                    f"{snapshot.source}, or check that `label` names the right column."
                )


def _build_candidate_row(name: str, settings: Settings) -> dict[str, Any]:
    return {
        "name": name,
        "recipe": settings.recipe,
        "backbone": settings.backbone,
        "settings": settings.model_dump(mode="json"),
    }


def _find_identical_run(
    context: StorageContext, project: Project, fingerprint: str
) -> Row[Any] | None:
    judged_filter = (
        (runs.c.project == project.name) & runs.c.decision.is_not(None) & runs.c.same_as.is_(None)
    )
    last_run = context.database.fetch_first(
        select(runs).where(judged_filter).order_by(runs.c.started_at.desc()).limit(1)
    )
    return last_run if last_run and last_run.fingerprint == fingerprint else None


def _find_reusable_models(context: StorageContext, work_keys: dict[str, str]) -> dict[str, str]:
    query = select(models).where(models.c.work_key.in_(work_keys.values()), ~models.c.removed)
    latest_by_key = {
        row.work_key: row.id
        for row in context.database.fetch_rows(query.order_by(models.c.id))
        if _is_model_intact(context, row.id, row.sha256)
    }
    return {name: latest_by_key[key] for name, key in work_keys.items() if key in latest_by_key}


def _is_model_intact(context: StorageContext, model_prefix: str, sha256: dict[str, str]) -> bool:
    return all(
        context.store.has_checksum(f"{model_prefix}/{name}", file_hash)
        for name, file_hash in sha256.items()
    )
