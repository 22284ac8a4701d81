"""The judge step: select the winner on validation, then apply the promotion gate on test."""

from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, update

from trainshed.common.finding_kinds.evaluation import AUDIT_FAILED
from trainshed.common.finding_kinds.gate import CHAMPION_NOT_SCORED
from trainshed.database.tables import runs
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.evaluation.approval import ApprovalReason, get_approval_reasons
from trainshed.evaluation.decision import decide_promotion
from trainshed.evaluation.paired import MIN_GROUP_COUNT
from trainshed.evaluation.verdict import Verdict
from trainshed.inference.labelling import ModelLoader
from trainshed.modalities.snapshotting import open_complete_snapshot
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.champion_scores import IncompatibleChampionError, get_champion_predictions
from trainshed.pipeline.evaluations.scored_model import ScoredModel
from trainshed.pipeline.model_records import compute_work_key, get_trained_models, load_predictions
from trainshed.pipeline.step_state import get_run_project, get_step_state
from trainshed.pipeline.steps.min_recall import check_min_recall_effect
from trainshed.pipeline.steps.pruning import get_pruned_results
from trainshed.pipeline.steps.report import write_report
from trainshed.pipeline.steps.snapshot import (
    compute_run_fingerprint,
    get_untrained_settings,
    open_run_snapshot,
)
from trainshed.pipeline.winner import select_winner
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import HELD_OUT_SPLITS, Predictions
from trainshed.problems.problem_type import PROBLEM_TYPES, get_problem_type
from trainshed.registry import journal
from trainshed.registry.champions import fetch_model_file, publish_champion
from trainshed.registry.versions import (
    MODEL_FILE,
    Lineage,
    ModelVersion,
    get_champion,
    get_pending_version,
    list_versions,
)
from trainshed.results.findings import list_run_findings
from trainshed.results.run_request import get_run_row

MIN_UNSEEN_FRACTION = 0.25


def run_judge_step(attempt: Attempt, load_model: ModelLoader) -> None:
    context, snapshot = attempt.context, open_run_snapshot(attempt)
    trained = get_trained_models(context, attempt.run_id)
    predictions = {
        name: {
            split: load_predictions(context.store, model.id, model.sha256, split)
            for split in HELD_OUT_SPLITS
        }
        for name, model in trained.items()
    }
    run = get_run_row(context, attempt.run_id)
    winner = select_winner(context, attempt.run_id)
    model = trained[winner]
    model_path = context.store.get_verified_path(
        f"{model.id}/{MODEL_FILE}", model.sha256[MODEL_FILE]
    )
    if not run.decision:  # an earlier attempt may have crashed after recording the verdict
        attempt.record_findings(check_min_recall_effect(model, snapshot, predictions[winner]))
        test_predictions, card = predictions[winner]["test"], ModelCard.model_validate(model.card)
        attempt.record_findings(
            PROBLEM_TYPES[card.problem_type].check_test_predictions(
                card.targets[0], test_predictions, snapshot.get_examples("test").groups
            )
        )
        _record_verdict(
            attempt,
            snapshot,
            trained,
            build_lineage(model, snapshot, test_predictions),
            test_predictions,
            load_model,
        )
    publish_champion(context, attempt.project)  # before the report, which may run out of memory
    report_key = write_report(attempt, snapshot, predictions, model_path)
    trade_off = None
    if not get_run_project(context, attempt.run_id).min_recall:  # which also changes the weights
        problem_type = get_problem_type(run.metric)
        encoded = problem_type.encode_predictions(predictions[winner]["test"])
        trade_off = problem_type.describe_trade_off(encoded, run.metric)
    with attempt.open_transaction() as connection:
        connection.execute(
            update(runs).where(runs.c.id == attempt.run_id).values(report=report_key)
        )
        attempt.mark_done(connection, {"trade_off": trade_off})


def _record_verdict(
    attempt: Attempt,
    snapshot: Snapshot,
    trained: dict[str, Row[Any]],
    winner: Lineage,
    test_predictions: Predictions,
    load_model: ModelLoader,
) -> None:
    """Record the verdict, recomputing it if the version history changed concurrently."""
    context, project = attempt.context, get_run_project(attempt.context, attempt.run_id)
    is_champion_scored = get_step_state(context, attempt.run_id, "score").status != "failed"
    audit_state = get_step_state(context, attempt.run_id, "audit")
    if is_audit_missing := bool(project.audit) and audit_state.status != "done":
        message = f"The audit source was not scored. {audit_state.error or ''}"
        attempt.record_findings([AUDIT_FAILED.create_finding(message.strip())])
    untrained = get_untrained_settings(attempt)
    is_complete = (
        is_champion_scored
        and not is_audit_missing
        and untrained.keys() == get_pruned_results(context, attempt.run_id).keys()
    )
    work_keys = {name: model.work_key for name, model in trained.items()} | {
        name: compute_work_key(context.store, snapshot, settings)
        for name, settings in untrained.items()
    }
    audit_digest = get_step_state(context, attempt.run_id, "snapshot").result.get("audit")
    fingerprint = compute_run_fingerprint(project, snapshot, work_keys, audit_digest)
    while True:
        with context.database.transaction(writes=False) as connection:
            events = journal.list_events(connection, project.name)
        model_versions = [
            version
            for version in list_versions(context, project.name)
            if version.lineage.folder == winner.folder
        ]
        existing_verdict = _get_existing_verdict(model_versions, events)
        verdict = existing_verdict or _compute_verdict(
            attempt, snapshot, test_predictions, events, load_model if is_champion_scored else None
        )
        with journal.lock_project(context, project.name) as connection:
            if journal.list_events(connection, project.name) != events:
                continue
            attempt.check_current(connection)
            if existing_verdict:
                version_number = None
                _supersede_if_outdated(attempt, connection, snapshot)
            elif (
                model_versions
                and model_versions[-1].status == journal.STATUS_AFTER_ACTION[verdict.decision]
            ):
                version_number = model_versions[-1].number
            else:
                actor, reason = f"run {attempt.run_id}", verdict.reason
                version_number = journal.append_event(
                    connection, project.name, verdict.decision, winner, actor, reason
                )
            connection.execute(
                update(runs)
                .where(runs.c.id == attempt.run_id)
                .values(
                    winner=winner.candidate,
                    version=version_number,
                    fingerprint=fingerprint if is_complete else None,
                    **verdict.model_dump(mode="json", exclude={"findings"}),
                )
            )
            attempt.record_findings(verdict.findings, connection)
            return


def _get_existing_verdict(
    model_versions: list[ModelVersion], events: list[journal.VersionEvent]
) -> Verdict | None:
    """Return the verdict that a reused model's `model_versions` already imply, if any."""
    if any(version.status == "champion" for version in model_versions):
        return Verdict(decision="kept", reason="The best candidate is the champion itself.")
    if overruled_numbers := journal.get_overruled_versions(events).intersection(
        version.number for version in model_versions
    ):
        reason = f"The best candidate is version {max(overruled_numbers)}, which a user rejected."
        return Verdict(decision="kept", reason=reason)
    return None


def _compute_verdict(
    attempt: Attempt,
    snapshot: Snapshot,
    test_predictions: Predictions,
    events: list[journal.VersionEvent],
    load_model: ModelLoader | None,
) -> Verdict:
    """Apply the gate. `load_model` is None if the score step failed."""
    context, project = attempt.context, get_run_project(attempt.context, attempt.run_id)
    examples, champion_version = snapshot.get_examples("test"), get_champion(context, project.name)
    decide = partial(
        decide_promotion,
        metric=get_run_row(context, attempt.run_id).metric,
        settings=project,
    )
    decide_without_champion = partial(
        decide,
        test_predictions,
        None,
        groups=examples.groups,
        newer=np.ones(len(test_predictions), bool),
    )
    findings = list_run_findings(context.database, attempt.run_id)
    if champion_version is None:
        return decide_without_champion(approval_reasons=get_approval_reasons(project, findings))

    get_reasons = partial(
        get_approval_reasons, project, findings, rolled_back=journal.is_champion_restored(events)
    )
    baseline_predictions, failure_reason = None, "could not be scored"
    champion_snapshot = open_complete_snapshot(
        context.store, project.name, champion_version.lineage.snapshot, is_verified=True
    )
    if champion_snapshot is None:
        failure_reason = "has lost its snapshot, so the examples that it has seen are unknown"
    elif load_model:  # otherwise the run fails, but a user can still replace a corrupt champion
        try:
            baseline_predictions = get_champion_predictions(
                attempt,
                champion_version,
                snapshot,
                lambda: load_model(fetch_model_file(context, champion_version)),
            )
        except IncompatibleChampionError as error:
            failure_reason = str(error)
    if baseline_predictions is None or champion_snapshot is None:
        reason = f"the champion, version {champion_version.number}, {failure_reason}"
        return decide_without_champion(
            approval_reasons=[
                ApprovalReason(reason, invalidates_comparison=True, kind=CHAMPION_NOT_SCORED),
                *get_reasons(),
            ]
        )

    card = champion_version.card
    approval_reasons = get_reasons(
        removed_classes=[
            name
            for name in champion_snapshot.targets[0].output_names
            if name not in snapshot.targets[0].output_names
        ],
        source_changed=snapshot.source != champion_version.lineage.source,
        class_changes=snapshot.count_class_changes(champion_snapshot),
        changed_columns=sorted({item.name for item in set(snapshot.columns) - set(card.columns)}),
        changed_targets=sorted(
            {item.name for item in card.further_targets}
            ^ {item.name for item in snapshot.targets[1:]}
        ),
    )
    champion = ScoredModel.from_version(context.store, champion_version)
    unseen_indices = np.flatnonzero(champion.get_unseen_test_mask(snapshot))
    if champion.imported and len(np.unique(examples.groups[unseen_indices])) < MIN_GROUP_COUNT:
        reason = (
            f"the champion, version {champion.version}, was imported, and too few test examples "
            "are known to be new to it for a comparison"
        )
        approval_reasons.insert(0, ApprovalReason(reason, True, CHAMPION_NOT_SCORED))
        return decide_without_champion(approval_reasons=approval_reasons)
    if not champion.imported and len(unseen_indices) < MIN_UNSEEN_FRACTION * len(test_predictions):
        # The splits were reassigned, so the champion has no unbiased score to defend.
        return decide_without_champion(approval_reasons=approval_reasons)
    # Among examples in the champion's snapshot, only its test split gives an unbiased comparison.
    champion_test_ids = set(champion_snapshot.get_examples("test").ids.tolist())
    return decide(
        test_predictions.select_rows(unseen_indices),
        baseline_predictions.select_rows(unseen_indices),
        groups=examples.groups[unseen_indices],
        newer=np.array(
            [key not in champion_test_ids for key in examples.ids[unseen_indices].tolist()], bool
        ),
        approval_reasons=approval_reasons,
        has_more_data=not champion.imported and snapshot.has_more_data(champion_snapshot),
    )


def _supersede_if_outdated(attempt: Attempt, connection: Connection, snapshot: Snapshot) -> None:
    pending_version = get_pending_version(attempt.context, attempt.project)
    if pending_version and pending_version.lineage.snapshot != snapshot.id:
        actor, reason = (
            f"run {attempt.run_id}",
            "The data reverted to the snapshot that an older version was trained on.",
        )
        journal.append_event(
            connection, attempt.project, "superseded", pending_version.number, actor, reason
        )


def build_lineage(model: Row[Any], snapshot: Snapshot, test_predictions: Predictions) -> Lineage:
    return Lineage(
        **model._asdict(),
        candidate=model.name,
        folder=model.id,
        snapshot=snapshot.id,
        source=snapshot.source,
        test_accuracy=test_predictions.compute_accuracy(),
    )
