"""Planning of batch prediction runs."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, select

from trainshed.common.environment import resolve_location
from trainshed.common.errors import InputError
from trainshed.config.policy import MAX_SUGGESTION_COUNT, PredictionPolicy
from trainshed.config.reading import PREDICTION_KEYS, ReadingSettings
from trainshed.config.validation import validate_config
from trainshed.database.context import StorageContext
from trainshed.database.tables import runs
from trainshed.datasets.io.locations import (
    canonicalize_location,
    check_location_allowed,
)
from trainshed.modalities.registry import MODALITIES
from trainshed.pipeline.planning import open_run
from trainshed.problems.policy import override_policy
from trainshed.registry import journal
from trainshed.registry.policy import read_policy
from trainshed.registry.versions import get_version
from trainshed.results.run_request import PredictionRequest
from trainshed.storage.output_files import OutputFile


def plan_prediction(
    context: StorageContext,
    project: str,
    input: str,
    output: str,
    *,
    version: int | None = None,
    origin: str,
    allowed_locations: Sequence[str] | None = None,
    shard_size: int | None = None,
    overwrite: bool = False,
    policy: PredictionPolicy | None = None,
    policy_overrides: Mapping[str, Any] | None = None,
    suggestion_count: int | None = None,
    encoding: str | None = None,
    query: str | None = None,
) -> str:
    """Open a prediction run and return its id.

    The version is pinned here, so a promotion during the run cannot mix two models' predictions.
    `policy` defaults to that of the project's last training run.
    """
    input, output = resolve_location(input), resolve_location(output)
    if suggestion_count is not None:
        _check_suggestion_request(suggestion_count, output)
    if not output.lower().endswith((".csv", ".parquet")):
        raise InputError(f"The output must be a .csv or .parquet file, not {output}.")
    if "://" in output and not output.startswith("s3://"):
        raise InputError(f"The output must be a path or an s3:// address, not {output}.")
    if canonicalize_location(output) == canonicalize_location(input):
        raise InputError(f"The output would overwrite the input {input}. Choose another path.")
    if allowed_locations is not None:
        check_location_allowed(input, allowed_locations)
        check_location_allowed(output, allowed_locations)
    with journal.lock_project(context, project) as connection:
        model_version = get_version(context, project, version)
        modality = MODALITIES[model_version.card.modality]
        modality.check_output_location(input, output)
        request = PredictionRequest(
            input=input,
            output=output,
            shard_size=shard_size or modality.get_shard_size(model_version.card),
            allowed=None if allowed_locations is None else list(allowed_locations),
            overwrite=overwrite,
            policy=override_policy(
                policy or read_policy(context.store, project), model_version.card, policy_overrides
            ),
            suggestion_count=suggestion_count or 0,
            reading=_get_reading_settings(connection, project, encoding, query),
        )
        open_output_file(context, project, request).check_replaceable()
        return open_run(connection, project, "predict", request, origin, model_version.number)


def _get_reading_settings(
    connection: Connection, project: str, encoding: str | None, query: str | None
) -> ReadingSettings:
    """Return the keys of the last training run that also apply to other files of its kind."""
    request = connection.scalar(
        select(runs.c.request)
        .where(runs.c.project == project, runs.c.kind == "train")
        .order_by(runs.c.started_at.desc())
        .limit(1)
    )
    keys = request["project"] if request else {}  # a recovered project has no training run
    values = {key: keys[key] for key in PREDICTION_KEYS if key in keys} | {"query": query}
    return validate_config(ReadingSettings, values | ({"encoding": encoding} if encoding else {}))


def _check_suggestion_request(count: int, output: str) -> None:
    if not 1 <= count <= MAX_SUGGESTION_COUNT:
        raise InputError(f"The count must be from 1 to {MAX_SUGGESTION_COUNT:,}, not {count}.")
    if not output.lower().endswith(".csv"):
        raise InputError(f"The output of `suggest` must be a .csv file, not {output}.")


def open_output_file(
    context: StorageContext, project: str, request: PredictionRequest
) -> OutputFile:
    """Return the request's output. A trigger form may replace only its own project's files."""
    output_file = OutputFile(
        context.store,
        project,
        request.output,
        overwrite=request.overwrite,
        require_same_project=request.allowed is not None,
    )
    # Releases before 0.3.0 left no receipt, but the file was last modified during their run.
    if not output_file.has_receipt() and (entry := output_file.get_entry()):
        modified_at = datetime.fromtimestamp(entry.modified, UTC)
        concurrent_runs = select(runs.c.request).where(
            runs.c.project == project,
            runs.c.kind == "predict",
            runs.c.status == "succeeded",
            runs.c.started_at <= modified_at,
            runs.c.finished_at >= modified_at,
        )
        requests = (run.request for run in context.database.fetch_rows(concurrent_runs))
        if any(item["output"] == request.output for item in requests):
            output_file.adopt_existing_file()
    return output_file
