"""Score a model, alone or against another, on the labelled examples that neither has seen."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from trainshed.common.errors import InputError
from trainshed.common.finding import emit_findings
from trainshed.common.finding_kinds import evaluation as kinds
from trainshed.common.finding_kinds.prediction import UNREADABLE_INPUTS
from trainshed.common.progress import track_progress
from trainshed.config.data import DataSettings
from trainshed.config.schedule import DEFAULT_TOLERANCE
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.datasets.splits.components import find_components
from trainshed.evaluation import estimates
from trainshed.evaluation.measurement import Evaluation, VersionComparison
from trainshed.evaluation.paired import compare_models
from trainshed.evaluation.reasons import format_estimate
from trainshed.inference.labelling import ModelLoader
from trainshed.modalities.labelled import LabelledExamples
from trainshed.modalities.labelled_sources import open_labelled_examples
from trainshed.modalities.registry import MODALITIES
from trainshed.pipeline.evaluations.requests import EvaluationRequest
from trainshed.pipeline.evaluations.scored_model import ScoredModel
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import PROBLEM_TYPES


def evaluate_model(
    model: ScoredModel,
    other: ScoredModel | None,
    request: EvaluationRequest,
    load_model: ModelLoader,
) -> Evaluation:
    """Score `model`, paired with `other` if given, and emit the findings."""
    settings, metric, models = request.settings, model.metric, [model, *filter(None, [other])]
    target_index = model.get_target_index(request.target)
    cards = [item.card for item in models]
    with open_labelled_examples(model.store, settings, cards, request.allowed) as examples:
        emit_findings(examples.findings)
        check_labels(examples, model, target_index, settings.source)
        columns = {name: _read_slice_column(examples, name) for name in request.slice_columns}
        is_readable = _find_readable_examples(examples, cards)
        is_seen = is_readable & np.any([item.find_seen_examples(examples) for item in models], 0)
        rows = np.flatnonzero(is_readable & ~is_seen)
        _report_seen_examples(int(is_seen.sum()), len(rows), models, settings.source)
        groups = _find_groups(examples, model, settings, rows)
        predictions, *others = (
            _predict_rows(examples, rows, item, request.target, load_model) for item in models
        )

    scores, intervals = estimates.estimate_scores(predictions, groups, metric)
    reported, comparison = model.estimate_test_score(target_index), None
    if other and metric in intervals:
        problem_type = PROBLEM_TYPES[model.card.problem_type]
        encoded, other_encoded = map(problem_type.encode_predictions, (predictions, *others))
        statistics = compare_models(
            problem_type, encoded, other_encoded, groups, np.zeros(len(rows), bool), METRICS[metric]
        )
        comparison = VersionComparison(version=other.version, **dict(statistics))
    observed = intervals.get(metric)
    if (
        reported
        and observed
        and estimates.has_score_fallen(reported, observed, metric, DEFAULT_TOLERANCE)
    ):
        message = (
            f"The {METRICS[metric].display_name} of {model.description} is "
            f"{format_estimate(observed, metric)} on {settings.source}, but "
            f"{format_estimate(reported, metric)} on its test split."
        )
        emit_findings([kinds.SCORE_BELOW_REPORTED.create_finding(message)])
    slice_cells = {name: cells[rows] for name, cells in columns.items()}
    return Evaluation(
        version=model.version,
        source=settings.source,
        target=model.card.targets[target_index].name,
        metric=metric,
        example_count=len(rows),
        seen_count=int(is_seen.sum()),
        scores=scores,
        intervals=intervals,
        recall_intervals=estimates.estimate_recalls(predictions, scores, groups, metric),
        reported=reported,
        slices=list(
            estimates.score_slices(
                predictions, next(iter(others), None), groups, metric, slice_cells
            )
        ),
        comparison=comparison,
    )


def check_labels(
    examples: LabelledExamples, model: ScoredModel, target_index: int, source: str
) -> None:
    """Report labels that the model cannot predict; raise `InputError` if all are such."""
    known = model.card.targets[target_index].classes
    labels = examples.target.target.output_names
    unknown = [name for name in labels if name not in known]
    if unknown and len(unknown) == len(labels):
        raise InputError(
            f"The labels of {source} are {format_truncated_list(unknown)}, but "
            f"{model.description} predicts {format_truncated_list(known)}. Correct the labels, or "
            "name their column with --label."
        )
    message = "The label {!r} is not a class of {}, so its examples count as errors."
    emit_findings(
        [
            kinds.UNKNOWN_LABEL.create_finding(message.format(name, model.description), name)
            for name in unknown
        ]
    )


def _predict_rows(
    examples: LabelledExamples,
    rows: np.ndarray,
    model: ScoredModel,
    target: str | None,
    load_model: ModelLoader,
) -> Predictions:
    card, target_index = model.card, model.get_target_index(target)
    inputs, predict = examples.read_inputs(card).values, load_model(model.fetch_file())
    batch_size, outputs = MODALITIES[card.modality].scoring_batch_size, []
    with track_progress(f"Scoring {model.description}", len(rows)) as advance:
        for start in range(0, len(rows), batch_size):
            outputs.append(predict(inputs[rows[start : start + batch_size]]))
            advance(len(outputs[-1]))
    return PROBLEM_TYPES[card.problem_type].build_predictions(
        examples.target.target,
        card.targets[target_index],
        rows.astype(str),
        examples.target.truth[rows],
        card.split_by_target(np.concatenate(outputs))[target_index],
    )


def _read_slice_column(examples: LabelledExamples, name: str) -> np.ndarray:
    try:
        return examples.read_column(name)
    except InputError as error:
        raise InputError(f"Cannot slice by {name!r}, read like a `group`: {error}") from None


def _find_readable_examples(examples: LabelledExamples, cards: Sequence[ModelCard]) -> np.ndarray:
    errors = {
        row: error
        for card in cards
        for row, error in enumerate(examples.read_inputs(card).errors)
        if error
    }
    if errors:
        first = f"{examples.names[min(errors)]}: {errors[min(errors)].rstrip('.')}."
        if len(errors) == len(examples):
            raise InputError(f"No labelled example could be read. {first}")
        message = f"Left out {len(errors):,} examples that could not be read, such as {first}"
        emit_findings([UNREADABLE_INPUTS.create_finding(message)])
    return ~np.isin(np.arange(len(examples)), list(errors))


def _report_seen_examples(
    seen_count: int, unseen_count: int, models: Sequence[ScoredModel], source: str
) -> None:
    clause = " or ".join(model.describe_seen_examples() for model in models)
    if not unseen_count:
        raise InputError(
            f"All {seen_count:,} examples of {source} are, or duplicate, those that {clause}, so "
            "a score would be meaningless. Provide other examples."
        )
    if seen_count:
        message = f"Left out {seen_count:,} examples that are, or duplicate, those that {clause}."
        emit_findings([kinds.SEEN_EXAMPLES.create_finding(message)])


def _find_groups(
    examples: LabelledExamples, model: ScoredModel, settings: DataSettings, rows: np.ndarray
) -> np.ndarray:
    """Return the group id of each of `rows`, which its duplicates and its `group` share."""
    sets, edges = examples.find_duplicate_sets(model.card)[rows], np.empty((0, 2), int)
    if group := settings.group or settings.id_column:
        with suppress(InputError):  # the labelled source need not have the project's groups
            names = examples.read_column(group)[rows]
            nodes = sets.max() + 1 + np.unique(names, return_inverse=True)[1]
            edges = np.column_stack([sets, nodes])[names != ""]
            is_shared = examples.find_shared_groups(group, model.snapshot, model.seen_mask)
            if shared_count := int(is_shared[rows].sum()):
                message = (
                    f"{shared_count:,} of the {len(rows):,} scored examples belong to a group that "
                    f"{model.description} trained on."
                )
                emit_findings([kinds.SHARED_GROUPS.create_finding(message)])
    return find_components(sets.max() + 1 + len(rows), edges)[sets]
