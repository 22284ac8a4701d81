"""Validation examples (thumbnails or table rows) shown with the winner's predictions."""

from typing import Any, NamedTuple

import numpy as np

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import ProblemType
from trainshed.reporting.previews import TableRow, load_previews
from trainshed.reporting.thumbnails import Thumbnail, sample_leading_rows

MAX_DISPLAYED_EXAMPLES = 16


class ExamplePrediction(NamedTuple):
    example: Thumbnail | TableRow
    truth: str
    predicted: str
    certainty: str
    is_error: bool


def sample_predictions(
    snapshot: Snapshot, validation: Predictions, problem_type: ProblemType[Any]
) -> list[ExamplePrediction]:
    rows = sample_leading_rows(validation.truth)[-MAX_DISPLAYED_EXAMPLES:]
    return _attach_examples(problem_type, snapshot, validation.select_rows(rows))


def find_worst_errors(
    problem_type: ProblemType[Any], snapshot: Snapshot, validation: Predictions
) -> list[ExamplePrediction]:
    errors = problem_type.measure_errors(validation)
    rows = np.argsort(-errors, kind="stable")[
        : min(MAX_DISPLAYED_EXAMPLES, np.count_nonzero(errors))
    ]
    return _attach_examples(problem_type, snapshot, validation.select_rows(rows))


def _attach_examples(
    problem_type: ProblemType[Any], snapshot: Snapshot, predictions: Predictions
) -> list[ExamplePrediction]:
    if not len(predictions):
        return []
    row_by_id = {
        example_id: row
        for row, example_id in enumerate(snapshot.get_examples("validation").ids.tolist())
    }
    rows = np.array([row_by_id[example_id] for example_id in predictions.examples.tolist()])
    fields, errors = problem_type.get_fields(predictions), problem_type.measure_errors(predictions)
    return [
        ExamplePrediction(
            example,
            problem_type.format_label(predictions.truth[index]),
            *problem_type.format_fields({name: values[index] for name, values in fields.items()}),
            is_error=bool(errors[index]),
        )
        for index, example in enumerate(load_previews(snapshot, rows, "validation"))
    ]
