"""The import step, which wraps a user's model and scores it on the project's data."""

import tempfile
import time
from pathlib import Path

from trainshed.common.progress import log_progress
from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.evaluations import importing
from trainshed.pipeline.model_records import record_model
from trainshed.problems.problem_type import DEFAULT_COVERAGE, PROBLEM_TYPES
from trainshed.results.run_request import get_run_row


def run_import_step(attempt: Attempt) -> None:
    request = importing.ImportRequest.model_validate(
        get_run_row(attempt.context, attempt.run_id).request
    )
    log_progress(f"Loading {request.settings.model}")
    from trainshed_jobs.runtime import backend
    from trainshed_jobs.training.importing import (
        get_model_importer,
        load_original_model,
        wrap_model,
    )

    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="trainshed-") as name:
        directory, original = Path(name), Path(name, importing.ORIGINAL_FILE)
        importing.download_original_model(request, original)
        model = load_original_model(original, directory)
        snapshot = importing.take_import_snapshot(attempt, request)
        schema = get_model_importer(snapshot).get_input_schema(model, snapshot, request.settings)
        if not snapshot.has_shape(schema.input_shape):
            snapshot = importing.take_import_snapshot(attempt, request, [schema.input_shape])
        problem_type = PROBLEM_TYPES[request.project.problem_type]
        wrapped, scaling = wrap_model(
            model,
            schema,
            snapshot,
            request.settings,
            problem_type,
            directory,
            request.project.coverage or DEFAULT_COVERAGE,
        )
        seen_file = importing.write_seen_examples(attempt, request, snapshot, wrapped.model_file)
        record_model(
            attempt,
            snapshot,
            importing.record_candidate(attempt, request, snapshot, schema, scaling),
            wrapped.model_file,
            wrapped.probabilities,
            extra_files=[original, seen_file],
            parameters=wrapped.parameter_count,
            seconds=time.monotonic() - started,
            hardware=backend.get_hardware_info(),
        )
